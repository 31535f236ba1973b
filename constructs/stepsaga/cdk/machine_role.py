"""The IAM role of the state machines, and the policies that let it call the saga's functions and tasks."""

import json
from collections.abc import Iterator, Sequence

from aws_cdk import Reference, RemovalPolicy, Stack, Tokenization, aws_lambda
from aws_cdk import aws_iam as iam
from constructs import Construct

from stepsaga.cdk.hashes import digest
from stepsaga.cdk.nag import acknowledge
from stepsaga.cdk.retention import RetainedPolicies, retain_for_open_runs, retain_version, tag_for_pruning
from stepsaga.cdk.tasks import policy_statements_of
from stepsaga.compiler import Compiled, ExternalTarget

# IAM allows a role 10,240 characters of inline policies. Logging, tracing and a Distributed Map need the rest.
_POLICY_CHARACTERS = 8_500
_ARN_CHARACTERS = 115
_INVOKING_CHARACTERS = 105 + _ARN_CHARACTERS
_INVOKE = "lambda:InvokeFunction"


def new_role(
    scope: Construct, id: str, removal_policy: RemovalPolicy, policies: RetainedPolicies, logs_or_traces: bool
) -> iam.IRole:
    """Create the state machines' role. `logs_or_traces` says whether CDK will add logging or X-Ray to its policy."""
    role = iam.Role(scope, id, assumed_by=iam.ServicePrincipal("states.amazonaws.com"))
    retain_for_open_runs(role, removal_policy)
    tag_for_pruning(role)
    policies.include_default_policy(role)
    if logs_or_traces:
        acknowledge(role, "IAM5[Resource::*]", "Log delivery and X-Ray cannot be limited to a resource.")
    return role


def _invoking(arn: str) -> list[iam.PolicyStatement]:
    return [iam.PolicyStatement(actions=[_INVOKE], resources=[arn])]


class CallPolicies(Construct):
    """One policy for each function or task that the state machine calls, with a logical ID derived from that target.

    A deploy that drops a target therefore retains its policy, and open runs can still call it.

    Args:
        scope: The parent construct.
        id: The construct's id.
        role: The state machines' role.
        policies: Creates the policies.
    """

    def __init__(self, scope: Construct, id: str, role: iam.IRole, policies: RetainedPolicies) -> None:
        super().__init__(scope, id)
        self._role = role
        self._policies = policies
        self._names: set[str] = set()
        self.version_wildcards: list[str] = []
        """For each function, the ARN ending in `:*` that matches all of its versions."""

    def allow_versions(self, function: aws_lambda.IFunction) -> None:
        """Allow invoking every version of a function."""
        self.version_wildcards.append(f"{function.function_arn}:*")
        self._allow(function.node.path, _invoking(self.version_wildcards[-1]))

    def allow_target(self, target: ExternalTarget) -> None:
        """Allow calling the function or task that is bound to an external step."""
        statements = policy_statements_of(target.bound) if target.is_task else _invoking(target.bound.function_arn)
        stack, written = Stack.of(self), [statement.to_statement_json() for statement in statements]
        # Until synthesis, a reference to another stack resolves to a bare logical ID, which two stacks may share.
        # The paths of the referenced constructs go into the policy's name to tell such targets apart.
        tokens = Tokenization.reverse_string(json.dumps(written)).tokens
        sources = [token.target for token in tokens if isinstance(token, Reference)]
        only_invokes = [statement["Action"] for statement in written] == [_INVOKE]
        version = sources[0].node.scope if only_invokes and len(sources) == 1 else None
        if isinstance(version, aws_lambda.Version):
            # Each deploy may bind a new version, and retaining a policy for each would soon fill the role's quota.
            retain_version(version)
            self.allow_versions(version.lambda_)
        else:
            self._allow([stack.resolve(written), [source.node.path for source in sources]], statements)

    def _allow(self, target: object, statements: Sequence[iam.PolicyStatement]) -> None:
        if statements and (name := digest(target)[:12]) not in self._names:
            self._names.add(name)
            self._policies.attach(self, name, self._role, statements)


def quota_problems(stack: Stack, compiled: Compiled) -> Iterator[str]:
    """Report if the policies for a saga's targets would be likely to exceed IAM's quota for one role."""
    targets = [target for target in compiled.externals.values() if target.bound is not None]
    functions = {target.bound for target in targets if not target.is_task}
    tasks = {target.bound for target in targets if target.is_task}
    texts = {
        json.dumps(stack.resolve([s.to_statement_json() for s in policy_statements_of(task)]), separators=(",", ":"))
        for task in tasks
    }
    size = (len(compiled.functions) + len(functions)) * _INVOKING_CHARACTERS
    size += sum(len(text) + text.count('"Resource"') * _ARN_CHARACTERS // 2 for text in texts)
    if size > _POLICY_CHARACTERS:
        yield (
            f"the state machine's role would need about {size:,} characters of policies for its targets, and IAM "
            f"leaves room for {_POLICY_CHARACTERS:,}; use fewer participants and targets, or pass "
            "role=role.without_policy_updates() with wider grants of your own"
        )
