"""Starts ministack 1.5.33, mended where it differs from AWS in ways that a saga depends on.

This runs in ministack's own environment. For a machine whose QueryLanguage is JSONata, the mends replace the
interpreter, and they also replace the way in which Lambda names errors. So the deployed tests say little about Step
Functions itself. docs/evidence.md has the figures.
"""

import contextvars
import inspect
import json
import os
import random
import tempfile
import threading
import time
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor

from ministack import app
from ministack.core import lambda_runtime
from ministack.services import lambda_svc, tagging
from ministack.services import stepfunctions as sfn
from ministack.services.cloudformation import provisioners

StateError = sfn._ExecutionError
TICK = 0.005

# For the strand of an execution that this thread runs: the tests that tell it to stop.
stops = contextvars.ContextVar("stops", default=())
started_on = contextvars.ContextVar("started_on")


class CutOff(BaseException):
    """The execution ended or a sibling failed. Nothing in a definition can catch this."""


def mend(module, name):
    """Replace a function with one that is handed the original first."""
    original = getattr(module, name)
    return lambda new: setattr(module, name, lambda *args, **kwargs: new(original, *args, **kwargs))


def replaced(text, old, new):
    assert text.count(old) == 1, f"ministack has changed: expected one {old!r}"
    return text.replace(old, new)


def edit(module, name, *changes):
    source = inspect.getsource(getattr(module, name))
    for old, new in changes:
        source = replaced(source, old, new)
    exec(source, vars(module))


# Lambda: an exception keeps its class's name, and its worker stays warm.

lambda_runtime._PYTHON_WORKER_SCRIPT = replaced(
    lambda_runtime._PYTHON_WORKER_SCRIPT,
    '{"status": "error", "error": str(e), "trace": traceback.format_exc()}',
    '{"status": "ok", "result": {"__raised__": {"errorMessage": str(e), "errorType": type(e).__name__,'
    ' "requestId": context.aws_request_id, "stackTrace": traceback.format_tb(e.__traceback__)}}}',
)


@mend(lambda_svc, "_execute_function_warm")
def name_errors(original, function, event, request_id):
    result = original(function, event, request_id)
    match result.get("body"):
        case {"__raised__": error}:
            result |= {"body": error, "error": True}
        case {"errorMessage": "Worker process died"} as error:
            error["errorType"] = "Runtime.ExitError"
    if result.get("error"):
        lambda_svc.logger.info("%s raised %s", function["config"]["FunctionName"], result["body"])
    return result


# A function that returns the string "1" has not returned a number.
edit(sfn, "_call_lambda", ("isinstance(body, (dict, list))", "isinstance(body, (dict, list, str))"))


# Workers share one copy of a bundle. Unpacking and deleting a copy for each is slow.

unpacked, unpacking = {}, threading.Lock()


@mend(zipfile.ZipFile, "extractall")
def unpack_once(original, archive, folder):
    content = tuple((member.filename, member.CRC) for member in archive.infolist())
    with unpacking:
        if content not in unpacked:
            unpacked[content] = tempfile.mkdtemp()
            original(archive, unpacked[content])
    os.rmdir(folder)
    os.symlink(unpacked[content], folder)


# Tagging: a state machine can be found by its tags.

tagging._COLLECTORS["states"] = lambda: (
    (arn, [{"Key": tag["key"], "Value": tag["value"]} for tag in tags]) for arn, tags in sfn._tags.items()
)


# Versions: CloudFormation publishes them, and an execution keeps the definition it started on.


def publish_version(logical_id, properties, stack_name):
    status, _, body = sfn._publish_state_machine_version(
        {
            "stateMachineArn": properties["StateMachineArn"],
            "revisionId": properties.get("StateMachineRevisionId"),
            "description": properties.get("Description", ""),
        }
    )
    if status >= 400:
        raise ValueError(body)
    arn = json.loads(body)["stateMachineVersionArn"]
    return arn, {"Arn": arn}


provisioners._RESOURCE_HANDLERS["AWS::StepFunctions::StateMachineVersion"] = {
    "create": publish_version,
    "update": lambda arn, old, new, stack: (arn, {"Arn": arn}) if old == new else publish_version(arn, new, stack),
    "delete": lambda arn, _: sfn._delete_state_machine_version({"stateMachineVersionArn": arn}),
}

sfn.started_on = started_on
edit(
    sfn,
    "_start_execution",
    ('"testCase": test_case,', '"testCase": test_case, **started_on.get(),'),
)
edit(
    sfn,
    "_emit_execution_status_event",
    ('"stateMachineVersionArn": None', '"stateMachineVersionArn": execution.get("version")'),
)
edit(
    sfn,
    "_describe_execution",
    (
        '"name": execution["name"],',
        '"name": execution["name"], "stateMachineVersionArn": execution.get("version"),',
    ),
)
edit(sfn, "_describe_state_machine_for_execution", ('sm["definition"]', 'execution["definition"]'))


@mend(sfn, "_start_execution")
def start(original, request):
    version = sfn._execution_version_arn(request["stateMachineArn"])
    machine = sfn._state_machines.get(sfn._resolve_state_machine_arn(request["stateMachineArn"]))
    if machine is None:
        return original(request)
    prefix = machine["stateMachineArn"].replace(":stateMachine:", ":execution:")
    earlier = sfn._executions.get(f"{prefix}:{request.get('name')}")
    if earlier and earlier["status"] == "RUNNING" and earlier["input"] == request.get("input", "{}"):
        return sfn.json_response({key: earlier[key] for key in ("executionArn", "startDate")})
    source = sfn._state_machine_versions.get(version) or machine
    started_on.set({"version": version, "definition": source["definition"]})
    return original(request)


# Execution: stopping or failing cuts every strand off where it stands.


def check_stops():
    if any(stopped() for stopped in stops.get()):
        raise CutOff


def wait_for(event, seconds):
    deadline = time.monotonic() + seconds
    while not event.is_set() and (left := deadline - time.monotonic()) > 0:
        check_stops()
        event.wait(min(left, TICK))
    check_stops()
    return event.is_set()


def sleep(seconds):
    wait_for(threading.Event(), seconds * sfn._SFN_WAIT_SCALE)
    while os.path.exists(os.environ["HOLD_FILE"]):
        wait_for(threading.Event(), 0.05)


def end(execution, status, event, **details):
    if execution["status"] == "RUNNING":
        execution.update(details, status=status, stopDate=sfn.now_iso())
        sfn._add_event(execution, f"Execution{event}", {f"execution{event}EventDetails": details})
        sfn._emit_execution_status_event(execution)


@mend(sfn, "_run_execution")
def run_execution(original, arn):
    execution = sfn._executions[arn]
    machine = sfn._state_machines[execution["stateMachineArn"]]
    definition = json.loads(execution.get("definition") or machine["definition"])
    if definition.get("QueryLanguage") != "JSONata":
        original(arn)
        return
    value = json.loads(execution["input"])
    context = {
        "QueryLanguage": "JSONata",
        "Execution": {
            "Id": arn,
            "Input": value,
            "Name": execution["name"],
            "RoleArn": machine["roleArn"],
            "StartTime": execution["startDate"],
            "RedriveCount": 0,
        },
        "StateMachine": {"Id": execution["stateMachineArn"], "Name": machine["name"]},
        "variables": {},
    }
    deadline = time.monotonic() + definition.get("TimeoutSeconds", float("inf"))
    stops.set((lambda: execution["status"] != "RUNNING" or time.monotonic() > deadline,))
    try:
        output = walk(definition["States"], definition["StartAt"], value, execution, context)
        end(execution, "SUCCEEDED", "Succeeded", output=json.dumps(output))
    except CutOff:
        end(execution, "TIMED_OUT", "TimedOut")
    except StateError as error:
        end(execution, "FAILED", "Failed", error=error.error, cause=error.cause)
    except Exception as error:
        sfn.logger.exception("The emulator failed in %s", arn)
        end(execution, "FAILED", "Failed", error="States.Runtime", cause=repr(error))


def walk(states, name, value, execution, outer):
    context = outer | {"variables": dict(outer["variables"])}
    while name:
        check_stops()
        state = states[name]
        kind = state["Type"]
        context["State"] = {"Name": name, "EnteredTime": sfn.now_iso(), "RetryCount": 0}
        entered = {"name": name, "input": json.dumps(value)}
        sfn._add_event(execution, f"{kind}StateEntered", {"stateEnteredEventDetails": entered})
        if kind == "Fail":
            raise StateError(*sfn._fail_state_error(state, value, context))
        if kind == "Succeed":
            value, following = sfn._apply_jsonata_output(state, value, context, default=value), None
        elif kind in WORK:
            value, following = retry_and_catch(state, value, execution, context)
        else:
            handlers = {"Pass": sfn._execute_pass, "Choice": sfn._execute_choice, "Wait": sfn._execute_wait}
            value, following = handlers[kind](state, value, context)
        exited = {"name": name, "output": json.dumps(value)}
        sfn._add_event(execution, f"{kind}StateExited", {"stateExitedEventDetails": exited})
        name = following
    return value


def retry_and_catch(state, value, execution, context):
    retries = {}
    while True:
        context["State"]["RetryCount"] = sum(retries.values())
        try:
            result = WORK[state["Type"]](state, value, execution, context)
            output = sfn._apply_jsonata_output(state, value, context, result=result, default=result)
            assign(state, value, context, result=result)
            return output, sfn._next_or_end(state)
        except StateError as error:
            retrier, index = sfn._find_matching_retrier(state.get("Retry", []), error.error, retries)
            if retrier is None:
                catcher = sfn._find_matching_catcher(state.get("Catch", []), error.error)
                if catcher is None:
                    raise
                caught = {"Error": error.error, "Cause": error.cause}
                return sfn._apply_catcher(catcher, value, context, "JSONata", caught), catcher["Next"]
        count = retries.get(index, 0)
        retries[index] = count + 1
        delay = retrier.get("IntervalSeconds", 1) * retrier.get("BackoffRate", 2) ** count
        delay = min(delay, retrier.get("MaxDelaySeconds", delay))
        sleep(random.uniform(0, delay) if retrier.get("JitterStrategy") == "FULL" else delay)


def assign(state, value, context, **results):
    """Every entry sees the variables as they were when the state was entered."""
    if sfn._state_query_language(state, context) == "JSONata":
        assigned = sfn._apply_jsonata_template(state.get("Assign", {}), value, context, **results)
        context["variables"] |= assigned


def run_task(state, value, execution, context):
    resource = state["Resource"].removesuffix(".waitForTaskToken")
    callback = resource != state["Resource"]
    token = str(uuid.uuid4())
    reply = {"event": threading.Event(), "result": None, "error": None}
    context = context | ({"Task": {"Token": token}} if callback else {})
    arguments = sfn._apply_jsonata_arguments(state, value, context)
    timeout = float("inf")
    if "TimeoutSeconds" in state:
        timeout = sfn._jsonata_state_field(state, "TimeoutSeconds", "number", value, context)
        if timeout < 1 or timeout != int(timeout):
            raise StateError("States.QueryEvaluationError", f"TimeoutSeconds cannot be {timeout}")

    def record(event, **details):
        sfn._add_event(execution, f"Task{event}", {f"task{event}EventDetails": {"resource": resource, **details}})

    def call():
        try:
            result = sfn._invoke_resource(resource, arguments)
            if callback:
                return
            reply["result"] = json.dumps(result)
        except StateError as error:
            reply["error"] = {"Error": error.error, "Cause": error.cause}
        except Exception as error:
            reply["error"] = {"Error": "States.Runtime", "Cause": repr(error)}
        reply["event"].set()

    sfn._task_tokens[token] = reply
    record("Scheduled", parameters=json.dumps(arguments))
    threading.Thread(target=contextvars.copy_context().run, args=(call,), daemon=True).start()
    try:
        if not wait_for(reply["event"], timeout):
            record("TimedOut", error="States.Timeout")
            raise StateError("States.Timeout", "")
    finally:
        sfn._task_tokens.pop(token)
    if error := reply["error"]:
        record("Failed", error=error["Error"], cause=error["Cause"])
        raise StateError(error["Error"], error["Cause"])
    record("Succeeded", output=reply["result"])
    return json.loads(reply["result"])


def run_parallel(state, value, execution, context):
    value = sfn._apply_jsonata_arguments(state, value, context)
    return fan_out([(branch, value) for branch in state["Branches"]], len(state["Branches"]), execution, context)


def run_map(state, value, execution, context):
    if "ItemReader" in state:
        raise NotImplementedError("the mended emulator runs only inline Maps")
    state = {"Items": "{% $states.input %}", "MaxConcurrency": 0} | state
    items = sfn._jsonata_state_field(state, "Items", "array", value, context)
    limit = sfn._jsonata_state_field(state, "MaxConcurrency", "number", value, context)
    selector = state.get("ItemSelector", "{% $states.context.Map.Item.Value %}")
    contexts = [context | {"Map": {"Item": {"Index": i, "Value": item}}} for i, item in enumerate(items)]
    jobs = [(state["ItemProcessor"], sfn._apply_jsonata_template(selector, value, c)) for c in contexts]
    return fan_out(jobs, min(int(limit) or 40, 40), execution, context)


def fan_out(jobs, limit, execution, context):
    failures = []

    def strand(machine, value):
        stops.set((*stops.get(), lambda: bool(failures)))
        try:
            return walk(machine["States"], machine["StartAt"], value, execution, context)
        except Exception as error:
            failures.append(error)

    with ThreadPoolExecutor(limit) as pool:
        strands = [pool.submit(contextvars.copy_context().run, strand, *job) for job in jobs]
    check_stops()
    if failures:
        raise failures[0]
    return [strand.result() for strand in strands]


WORK = {"Task": run_task, "Parallel": run_parallel, "Map": run_map}
sfn._scaled_sleep = sleep
sfn._apply_state_assign = assign
edit(
    sfn,
    "_execute_choice",
    (
        "_apply_state_assign(state_def, raw_input, ctx)\n            return raw_input, default",
        "output = _apply_jsonata_output(state_def, raw_input, ctx, default=raw_input)\n"
        "            _apply_state_assign(state_def, raw_input, ctx)\n            return output, default",
    ),
)
for reply_call in ("_send_task_success", "_send_task_failure", "_send_task_heartbeat"):
    edit(sfn, reply_call, ('"TaskDoesNotExist"', '"TaskTimedOut"'))


@mend(sfn, "_error_matches")
def matches(original, names, error):
    return error != "States.Runtime" and original(names, error)


if __name__ == "__main__":
    app.main()
