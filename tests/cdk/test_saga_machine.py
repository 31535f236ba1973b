import json
import re
from pathlib import Path

import cdk_nag
import pytest
from aws_cdk import App, Duration, RemovalPolicy
from aws_cdk import aws_apigatewayv2 as http
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_logs as logs
from aws_cdk import aws_s3 as s3
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs
from cfnlint import api as cfn_lint

from stepsaga import External, Step, for_each, ref
from stepsaga.cdk import ProgressTable
from support.templates import Order, Synthesized, charge, deploy, listed, new_stack, plain_function, reserve, shop


@pytest.fixture(scope="module")
def plain():
    stack = new_stack()
    deploy(stack)
    return Synthesized(stack)


@pytest.fixture(scope="module")
def full_app():
    """Every option at once, and a second stack that uses the saga."""
    app = App()
    stack = new_stack(app)
    machine = deploy(
        stack,
        express=True,
        tracing=True,
        execution_logs=True,
        dashboard=True,
        lifecycle_events=True,
        encryption_key=kms.Key(stack, "Key", enable_key_rotation=True),
        alarm_topic=sns.Topic(stack, "Topic", enforce_ssl=True),
        event_bus=events.EventBus(stack, "Bus"),
        function_defaults={"memory_size": 512, "environment": {"ALL": "1"}, "timeout": Duration.seconds(50)},
        functions={"money": {"memory_size": 1024, "environment": {"OWN": "2"}}},
    )
    machine.grant_reply(machine.function("money"))
    machine.add_queue_trigger()
    machine.add_event_trigger("Placed", event_pattern=events.EventPattern(source=["shop"]))
    machine.add_reply_trigger("Paid", event_pattern=events.EventPattern(source=["bank"]))
    machine.add_api_route(http.HttpApi(stack, "Api", create_default_stage=False), "/orders")
    deploy(stack, shop(for_each(ref(Order).lines, reserve, distributed=True), name="bulk"), "Bulk")
    other = new_stack(app, "Other")
    for verb in ("start", "read", "reply", "operate"):
        getattr(machine, f"grant_{verb}")(iam.Role(other, verb, assumed_by=iam.AccountRootPrincipal()))
    return app, Synthesized(stack), Synthesized(other)


@pytest.fixture(scope="module")
def full(full_app):
    return full_app[1]


def test_resources_that_hold_data_or_serve_open_runs_keep_their_logical_ids(plain):
    retained = [name for name, resource in plain.resources.items() if resource.get("UpdateReplacePolicy") == "Retain"]
    pinned = Path(__file__).with_name("logical_ids.txt").read_text().split()
    assert sorted(re.sub("[0-9a-f]{32}$", "", name) for name in retained) == pinned


def test_data_is_encrypted_recoverable_and_reached_only_over_tls(plain):
    table = plain.one("Table")
    assert table["PointInTimeRecoverySpecification"] == {"PointInTimeRecoveryEnabled": True}
    assert "TimeToLiveSpecification" not in table
    assert all(queue["Properties"]["SqsManagedSseEnabled"] for queue in plain.of_type("Queue").values())
    assert all(plain.one("Bucket")["PublicAccessBlockConfiguration"].values())
    policies = [table["ResourcePolicy"], plain.one("BucketPolicy")]
    policies += [policy["Properties"] for policy in plain.of_type("QueuePolicy").values()]
    assert len(policies) == 5
    for policy in policies:
        denial = policy["PolicyDocument"]["Statement"][0]
        assert (denial["Effect"], denial["Condition"]["Bool"]["aws:SecureTransport"]) == ("Deny", "false")


def test_functions_are_small_quiet_and_as_patient_as_their_steps(plain):
    for function in plain.of_type("Function").values():
        properties = function["Properties"]
        assert (properties["MemorySize"], properties["Architectures"]) == (256, ["arm64"])
        assert properties["LoggingConfig"]["SystemLogLevel"] == "WARN"
    timeouts = [plain.one("Function", f"Saga{n}")["Timeout"] for n in ("Participantstock", "Participantmoney")]
    assert timeouts == [30, 45]


def test_every_placeholder_is_substituted_and_the_partition_is_one(plain):
    machine = plain.one("StateMachine")
    assert set(re.findall(r"\$\{(.*?)\}", machine["DefinitionString"])) == machine["DefinitionSubstitutions"].keys()
    assert "arn:aws:" not in json.dumps(plain.json)
    assert {tag["Key"]: tag["Value"] for tag in machine["Tags"]} == {
        "stepsaga:saga": "shop",
        "stepsaga:stage": "Shop",
        "stepsaga:within": "Shop",
    }


def test_roles_reach_only_the_sagas_own_keys(full_app):
    checked = 0
    for synthesized in full_app[1:]:
        for role in synthesized.of_type("Role").keys() - synthesized.of_type("Role", "Bulk").keys():
            for statement in synthesized.statements(role):
                actions = listed(statement["Action"])
                if "dynamodb:Query" in actions or "dynamodb:DeleteItem" in actions:
                    assert statement["Condition"] == {"ForAllValues:StringLike": {"dynamodb:LeadingKeys": ["shop#*"]}}
                    checked += 1
                if actions == ["s3:ListBucketVersions"]:
                    assert statement["Condition"] == {"StringLike": {"s3:prefix": ["shop/*"]}}
                elif actions[0].startswith("s3:"):
                    prefixes = {resource["Fn::Join"][1][-1] for resource in listed(statement["Resource"])}
                    assert prefixes <= {"/shop/*", "/shop.uploads/*"}
    assert checked > 12


def test_a_participant_can_only_keep_its_journal_and_log(plain):
    assert plain.actions("SagaParticipantstock") == {
        *("dynamodb:BatchGetItem", "dynamodb:ConditionCheckItem", "dynamodb:PutItem", "dynamodb:Query"),
        *("s3:GetObject", "s3:PutObject", "logs:CreateLogStream", "logs:PutLogEvents"),
    }
    assert plain.actions("SagaControl") - plain.actions("SagaParticipantstock") == {"sqs:SendMessage"}


def test_each_grant_allows_its_verbs_from_another_stack(full_app):
    other = full_app[2]
    start, read, reply, operate = map(other.actions, ("start", "read", "reply", "operate"))
    assert read == {
        *("dynamodb:BatchGetItem", "dynamodb:Query", "s3:GetObject", "kms:Decrypt"),
        *("states:DescribeStateMachine", "states:ListStateMachineVersions", "states:DescribeExecution"),
    }
    assert reply == {
        *("lambda:InvokeFunction", "s3:PutObject", "s3:DeleteObject", "kms:Decrypt", "kms:GenerateDataKey"),
        *("states:DescribeStateMachine", "states:ListStateMachineVersions", "states:ListTagsForResource"),
    }
    assert start == reply | {"states:StartExecution", "states:StartSyncExecution", "s3:GetObject"}
    assert operate - start - read == {
        *("dynamodb:ConditionCheckItem", "dynamodb:PutItem", "states:SendTaskSuccess"),
        *("dynamodb:DeleteItem", "s3:DeleteObjectVersion", "s3:ListBucketVersions"),
        *("sqs:ChangeMessageVisibility", "sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"),
        *("tag:GetResources", "cloudformation:DescribeStackResource"),
    }


@pytest.mark.parametrize("verb", ["start", "read", "reply", "operate"])
def test_every_grant_allows_reading_the_version_that_a_run_started_on(full_app, verb):
    def resources(action):
        statements = [s for s in full_app[2].statements(verb) if action in listed(s["Action"])]
        return [resource for statement in statements for resource in listed(statement["Resource"])]

    (machine,) = resources("states:ListStateMachineVersions")
    assert resources("states:DescribeStateMachine") == [machine, {"Fn::Join": ["", [machine, ":*"]]}]


def test_no_version_is_exported_since_the_next_deploy_could_not_replace_it(full):
    assert full.json["Outputs"]
    assert "Version" not in json.dumps(full.json["Outputs"])


def test_a_function_that_the_machine_calls_may_be_granted_rights_on_it(full):
    assert "states:SendTaskSuccess" in full.actions("SagaParticipantmoney")
    stack = new_stack()
    hotel = plain_function(stack, "Hotel")
    machine = deploy(stack, shop(Step("book", action=External("book"), read_only=True)), bindings={"book": hotel})
    machine.grant_start(hotel)
    assert "states:StartExecution" in Synthesized(stack).actions("Hotel")


def test_all_functions_may_share_an_imported_role():
    stack = new_stack()
    role = iam.Role.from_role_name(stack, "Shared", "shared")
    deploy(stack, function_defaults={"role": role}).add_queue_trigger()
    synthesized = Synthesized(stack)
    assert len(synthesized.of_type("Role")) == 1
    assert synthesized.one("Policy", "SagaGrants")["Roles"] == ["shared"]


def test_function_properties_add_up_and_a_default_timeout_is_for_participants(full):
    money, stock, control = (
        full.one("Function", f"Saga{name}") for name in ("Participantmoney", "Participantstock", "Control")
    )
    assert [f["MemorySize"] for f in (money, stock, control)] == [1024, 512, 512]
    assert [f["Timeout"] for f in (money, stock, control)] == [50, 50, 120]
    assert {"ALL": "1", "OWN": "2", "STEPSAGA_PARTICIPANT": "money"}.items() <= money["Environment"][
        "Variables"
    ].items()
    assert money["TracingConfig"] == {"Mode": "Active"}


def test_the_express_twin_shares_the_definition_and_its_hash(full):
    express, standard = full.one("StateMachine", "SagaExpress"), full.one("StateMachine", "SagaMachine")
    assert express["DefinitionString"] == standard["DefinitionString"]
    assert express["DefinitionSubstitutions"] == standard["DefinitionSubstitutions"] | {
        "Express": "none",
        "ExpressVersion": "none",
    }
    assert standard["DefinitionSubstitutions"]["Express"]["Ref"].startswith("SagaExpress")
    assert (express["StateMachineType"], "Tags" in express) == ("EXPRESS", False)
    for machine in (express, standard):
        logging = machine["LoggingConfiguration"]
        assert (logging["Level"], logging["IncludeExecutionData"]) == ("ERROR", False)


def test_by_default_executions_are_not_logged_since_a_cause_can_quote_data(plain):
    assert "LoggingConfiguration" not in plain.one("StateMachine", "SagaMachine")
    assert plain.actions("SagaRole") == {"lambda:InvokeFunction"}


def test_only_a_distributed_map_may_start_its_own_machine(full):
    assert {"states:StartExecution", "states:StopExecution"} <= full.actions("BulkRole")
    assert "states:StartExecution" not in full.actions("SagaRole")


def test_the_watchdog_hears_of_every_ending_but_a_compensated_or_parked_one(plain):
    assert plain.one("Rule", "SagaEnded")["EventPattern"]["detail"]["$or"] == [
        {"status": ["ABORTED", "TIMED_OUT"]},
        {"status": ["FAILED"], "error": [{"anything-but": ["Saga.Compensated", "Saga.Parked"]}]},
    ]
    assert plain.one("Rule", "SagaSweep")["ScheduleExpression"] == "rate(1 minute)"
    configs = [rule["Properties"]["Targets"][0]["DeadLetterConfig"]["Arn"] for rule in plain.of_type("Rule").values()]
    configs.append(plain.one("Function", "SagaWatchdog")["DeadLetterConfig"]["TargetArn"])
    assert [arn["Fn::GetAtt"][0][:20] for arn in configs] == ["SagaWatchdogFailures"] * 3


def test_the_relay_sees_headers_only_for_lifecycle_events(plain, full):
    def names(synthesized):
        filters = synthesized.one("EventSourceMapping", "SagaRelay")["FilterCriteria"]["Filters"]
        keys = [json.loads(found["Pattern"])["dynamodb"]["Keys"] for found in filters]
        assert all(key["pk"] == {"S": [{"prefix": "shop#run#"}]} for key in keys)
        return [key["sk"]["S"][0] for key in keys]

    assert names(plain) == [{"prefix": "event#"}]
    assert names(full) == [{"prefix": "event#"}, "header"]
    mapping = plain.one("EventSourceMapping")
    assert mapping["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
    assert "SagaRelayFailures" in json.dumps(mapping["DestinationConfig"])


def test_every_dead_letter_queue_has_an_alarm_and_every_alarm_tells_the_topic(full):
    alarms = [alarm["Properties"] for alarm in full.of_type("Alarm", "Saga").values()]
    assert all(alarm["AlarmActions"][0]["Ref"].startswith("Topic") for alarm in alarms)
    watched = {a["Dimensions"][0]["Value"]["Fn::GetAtt"][0] for a in alarms if a["Namespace"] == "AWS/SQS"}
    assert watched == {n for n, q in full.of_type("Queue", "Saga").items() if "RedrivePolicy" not in q["Properties"]}
    assert [a["MetricName"] for a in alarms if a["TreatMissingData"] == "breaching"] == ["Errors"]
    assert "Runs by outcome" in json.dumps(full.one("Dashboard"))


def test_metrics_have_the_names_that_the_runtime_reports():
    machine = deploy(new_stack())
    metrics = [machine.metric_completed(), machine.metric_compensated(), machine.metric_stuck()]
    metrics.append(machine.metric_duration(statistic="p99"))
    assert [(m.metric_name, m.statistic) for m in metrics] == [
        *(("Completed", "Sum"), ("Compensated", "Sum"), ("Stuck", "Sum"), ("Duration", "p99"))
    ]
    assert all((m.namespace, m.dimensions) == ("stepsaga", {"Saga": "shop", "Stage": "Shop"}) for m in metrics)
    assert machine.metric_dead_letters().dimensions == {"QueueName": machine.dead_letter_queue.queue_name}


def test_a_key_encrypts_everything_that_holds_data(full):
    kinds = ("Table", "Bucket", "Queue", "LogGroup")
    for name, resource in (item for kind in kinds for item in full.of_type(kind, "Saga").items()):
        assert '["Key961B73FD", "Arn"]' in json.dumps(resource), name
    assert "kms:GenerateDataKey" in full.actions("SagaWatchdog") & full.actions("SagaControl")


def test_cdk_nag_finds_nothing(full_app):
    app = full_app[0]
    assert [v.rule_name for v in cdk_nag.AwsSolutionsChecks(app).validate_scope(app).violations] == []


def test_cdk_nag_still_reports_the_users_own_wildcards():
    stack = new_stack()
    machine = deploy(stack, function_defaults={"vpc": ec2.Vpc(new_stack(stack.node.root, "Network"), "Vpc")})
    machine.function("stock").add_to_role_policy(iam.PolicyStatement(actions=["ses:SendEmail"], resources=["*"]))
    violations = cdk_nag.AwsSolutionsChecks(stack).validate_scope(stack).violations
    assert [v.rule_name for v in violations] == ["AwsSolutions-IAM5[Resource::*]"]


def test_cfn_lint_finds_nothing(full):
    # W3005: CDK makes each function depend on its role twice.
    matches = cfn_lint.lint(json.dumps(full.json), regions=["us-east-1"])
    assert [str(match) for match in matches if match.rule.id != "W3005"] == []


def test_resources_of_your_own_replace_ours_from_another_stack():
    app = App()
    shared, stack = new_stack(app, "Shared"), new_stack(app)
    table = ProgressTable(shared, "Table")
    own = {
        "bucket": s3.Bucket(shared, "Bucket"),
        "dead_letter_queue": sqs.Queue(shared, "Letters"),
        "log_group": logs.LogGroup(shared, "Logs"),
        "role": iam.Role(stack, "Role", assumed_by=iam.ServicePrincipal("states.amazonaws.com")),
        "execution_logs": True,
    }
    deploy(stack, table=table, **own)
    deploy(stack, shop(charge, name="pay"), "Pay", table=table, **own)
    synthesized = Synthesized(stack)
    assert not [name for kind in ("Table", "Bucket", "LogGroup") for name in synthesized.of_type(kind)]
    assert "pay#*" in json.dumps(synthesized.statements("PayControl"))
    assert "shop#*" not in json.dumps(synthesized.statements("Pay"))
    assert "Fn::ImportValue" in synthesized.one("StateMachine", "Pay")["DefinitionSubstitutions"]["Table"]
    assert synthesized.one("StateMachineVersion", "Saga")["Description"] == synthesized.hash
    findings = cdk_nag.AwsSolutionsChecks(stack).validate_scope(stack).violations
    assert [finding.rule_name for finding in findings] == ["AwsSolutions-IAM5[Resource::*]"]  # Of the user's role.


def test_a_table_without_a_stream_has_no_outbox():
    stack = new_stack()
    machine = deploy(stack, table=dynamodb.Table.from_table_name(stack, "Table", "progress"))
    assert (machine.relay, machine.compiled.deployment.at.outbox) == (None, False)


def test_a_third_reader_of_one_stream_is_warned_about():
    stack = new_stack()
    table = ProgressTable(stack, "Table")
    machines = [deploy(stack, shop(reserve, name=name), name, table=table) for name in "abc"]
    warnings = [[m for m in machine.relay.node.metadata if m.type == "aws:cdk:warning"] for machine in machines]
    assert [len(found) for found in warnings] == [0, 0, 1]


def test_destroy_leaves_only_versions_which_go_with_their_owners():
    stack = new_stack()
    deploy(stack, removal_policy=RemovalPolicy.DESTROY)
    retained = {r["Type"] for r in Synthesized(stack).resources.values() if r.get("DeletionPolicy") == "Retain"}
    assert retained == {"AWS::Lambda::Version", "AWS::StepFunctions::StateMachineVersion"}


def test_a_large_definition_goes_as_an_asset():
    stack = new_stack()
    deploy(stack, shop(*(reserve.using(name=f"step{n}") for n in range(220))))
    synthesized = Synthesized(stack)
    machine = synthesized.one("StateMachine")
    assert "DefinitionString" not in machine
    assert len(json.dumps(synthesized.json)) < 100_000
    with open(f"{stack.node.root.outdir}/asset.{machine['DefinitionS3Location']['Key']}") as file:
        states = json.load(file)["States"]
    assert states["step219"]["Resource"] == "${Participant_stock}"
    assert states["Send dead letter"]["Resource"] == "arn:${Partition}:states:::lambda:invoke"
    assert {"Participant_stock", "Partition"} <= machine["DefinitionSubstitutions"].keys()
