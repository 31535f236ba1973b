"""Command line: where a run can be seen in the AWS console."""

import json
from contextlib import suppress
from urllib.parse import quote

from botocore.exceptions import ClientError

from stepsaga.client import Run
from stepsaga.client.versions import describe
from stepsaga.journal.aws import AwsBackend

_CONSOLES = {"aws-cn": "console.amazonaws.cn", "aws-us-gov": "console.amazonaws-us-gov.com"}


def execution_link(backend: AwsBackend, run: Run) -> str:
    states = _console(backend, "states")
    if backend.deployment.express != "none":
        # An Express execution's ARN ends in an id that only its logs know.
        with suppress(ClientError):
            if backend.execution_status(run.execution) is None:
                return f"{states}#/statemachines/view/{backend.deployment.express}"
    return f"{states}#/v2/executions/details/{backend.execution_arn(run.execution)}"


def log_links(backend: AwsBackend, run: Run) -> list[str]:
    """The run's lines in the machine's log group, and in any other that one of its functions has."""
    machine = describe(backend, backend.machine)
    groups = {machine.deployment.logs}
    # An operator need not be allowed to see the functions, and most log to the machine's group.
    with suppress(ClientError):
        for function in sorted(machine.own):
            found = backend.client("lambda").get_function_configuration(FunctionName=function)
            groups.add(found.get("LoggingConfig", {}).get("LogGroup") or f"/aws/lambda/{found['FunctionName']}")
    pattern = f"{{ $.run = {json.dumps(run.key, ensure_ascii=False)} }}"
    query = _escaped(f"?filterPattern={quote(pattern, safe='')}&start={int(run.started_at.timestamp() * 1000)}")
    home = f"{_console(backend, 'cloudwatch')}#logsV2:log-groups/log-group"
    return [f"{home}/{_escaped(quote(group, safe=''))}/log-events{query}" for group in sorted(groups)]


def _console(backend: AwsBackend, service: str) -> str:
    _, partition, _, region, *_ = backend.machine.split(":")
    return f"https://{_CONSOLES.get(partition, 'console.aws.amazon.com')}/{service}/home?region={region}"


def _escaped(text: str) -> str:
    """CloudWatch's console encodes its fragment a second time, with $ for %."""
    return quote(text, safe="").replace("%", "$")
