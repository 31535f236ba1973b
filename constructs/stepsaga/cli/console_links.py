"""Command line: builds links to a run's execution and logs in the AWS console."""

import json
from contextlib import suppress
from urllib.parse import quote

from botocore.exceptions import ClientError

from stepsaga.client import Run
from stepsaga.client.versions import describe
from stepsaga.journal.aws import AwsBackend
from stepsaga.protocol.table_keys import run_id

_CONSOLES = {"aws-cn": "console.amazonaws.cn", "aws-us-gov": "console.amazonaws-us-gov.com"}


def execution_link(backend: AwsBackend, run: Run) -> str:
    """Return a link to the run's execution, or to the Express state machine if the execution ran there."""
    states = _console(backend, "states")
    if backend.deployment.express != "none":
        # An Express execution's ARN ends in an id that appears only in its logs, so it cannot be linked to.
        with suppress(ClientError):
            if backend.execution_status(run.execution) is None:
                return f"{states}#/statemachines/view/{backend.deployment.express}"
    return f"{states}#/v2/executions/details/{backend.execution_arn(run.execution)}"


def log_links(backend: AwsBackend, run: Run) -> list[str]:
    """Return a link to the run's log lines in each log group that the state machine or its functions write to."""
    machine = describe(backend, backend.machine)
    groups = {machine.deployment.logs}
    # The operator may lack lambda:GetFunctionConfiguration. Most functions log to the state machine's group anyway.
    with suppress(ClientError):
        for function in sorted(machine.uses.own_functions):
            found = backend.client("lambda").get_function_configuration(FunctionName=function)
            groups.add(found.get("LoggingConfig", {}).get("LogGroup") or f"/aws/lambda/{found['FunctionName']}")
    pattern = f"{{ $.run = {json.dumps(run_id(run.id), ensure_ascii=False)} }}"
    query = _escaped(f"?filterPattern={quote(pattern, safe='')}&start={int(run.started_at.timestamp() * 1000)}")
    home = f"{_console(backend, 'cloudwatch')}#logsV2:log-groups/log-group"
    return [f"{home}/{_escaped(quote(group, safe=''))}/log-events{query}" for group in sorted(groups)]


def labelled(backend: AwsBackend, run: Run) -> list[tuple[str, str]]:
    """Return the label and the URL of each of the run's links, for a page."""
    logs = log_links(backend, run)
    labels = [f"Logs {number}" for number in range(1, len(logs) + 1)] if len(logs) > 1 else ["Logs"]
    return [("Execution", execution_link(backend, run)), *zip(labels, logs, strict=True)]


def _console(backend: AwsBackend, service: str) -> str:
    _, partition, _, region, *_ = backend.machine.split(":")
    return f"https://{_CONSOLES.get(partition, 'console.aws.amazon.com')}/{service}/home?region={region}"


def _escaped(text: str) -> str:
    """Encode text for a CloudWatch console URL, whose fragment is percent-encoded a second time with $ for %."""
    return quote(text, safe="").replace("%", "$")
