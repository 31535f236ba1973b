"""What we emit, judged by asl-validator and by the version of JSONata that Step Functions runs."""

from datetime import datetime, timedelta
from decimal import Decimal

import pytest
from aws_cdk import Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_sqs as sqs
from aws_cdk import aws_stepfunctions as sfn
from aws_cdk import aws_stepfunctions_tasks as tasks
from pydantic import BaseModel

from stepsaga import (
    External,
    Participant,
    Rejected,
    S3Items,
    Saga,
    Step,
    attempt,
    end,
    for_each,
    parallel,
    ref,
    try_confirm_cancel,
    wait,
    when,
)
from stepsaga.cdk.tasks import TaskRenderer
from stepsaga.compiler import compile_saga
from support.examples import EXAMPLES
from support.validators import findings_for

pytestmark = pytest.mark.xdist_group("examples")

team = Participant("team")


class Job(BaseModel):
    id: str
    price: Decimal
    due: datetime
    parts: list[str]
    listed: S3Items[int]


@team.step
def work() -> None: ...


@work.compensation
def undo_work() -> None: ...


@team.step(callback=True, reply=bool, reply_within=timedelta(days=1), no_undo="it only asks")
def ask() -> None: ...


def is_urgent(job: Job) -> bool:
    return not job.parts


def every_word(**options):
    stack = Stack()
    table = dynamodb.Table.from_table_name(stack, "Table", "jobs")
    key = {"id": tasks.DynamoAttributeValue.from_string(str(ref(Job).id))}
    queue = sqs.Queue.from_queue_arn(stack, "Queue", "arn:aws:sqs:us-east-1:000000000000:jobs")
    child = sfn.StateMachine.from_state_machine_name(stack, "Child", "child")
    job = tasks.StepFunctionsStartExecution.jsonata(
        stack, "Job", state_machine=child, integration_pattern=sfn.IntegrationPattern.RUN_JOB
    )
    send = tasks.SqsSendMessage.jsonata(stack, "Send", queue=queue, message_body=sfn.TaskInput.from_text("it's ${x}"))
    plain = Step(
        "plain",
        action=External("do"),
        compensation=External("undo"),
        payload={"id": ref(Job).id, "text": "{% \"not\" an 'expression' %}"},
        rejects=["SoldOut"],
        rejected_when={"status": "no"},
        failed_when=ref(dict).status == "error",
    )
    a, b, c, d, e, f, g, h, i, j, k = (work.using(name=name) for name in "abcdefghijk")
    inner = Saga("inner", input=Job, steps=[when(is_urgent, end("early")), work])
    steps = [
        a,
        b.using(compensate_after=a),
        parallel(c, [plain, for_each(ref(Job).parts, attempt(d, on={Rejected: e}), max_concurrency=2)]),
        for_each(ref(Job).listed, f, distributed=True),
        when((ref(Job).price > 10) & ~(ref(Job).id == "it's"), ask, otherwise=wait(ref(Job).due)),
        attempt(inner.using(name="nested", input=ref(Job)), on={"SoldOut": [g, end("sold out")]}),
        Step(
            "row",
            action=tasks.DynamoPutItem.jsonata(stack, "Put", table=table, item=key),
            compensation=tasks.DynamoDeleteItem.jsonata(stack, "Delete", table=table, key=key),
        ),
        Step("job", action=job, compensation=send, timeout=timedelta(hours=1)),
        wait(timedelta(minutes=1)),
        *try_confirm_cancel((h, i), (j, k)),
    ]
    saga = Saga("words", input=Job, key="id", steps=steps, deadline=timedelta(days=7), lock=ref(Job).id, **options)
    return saga, TaskRenderer(stack, express=False)


@pytest.fixture(scope="module")
def findings():
    definitions = {example.name: example.machine.compiled.definition for example in EXAMPLES}
    definitions["express"] = compile_saga(EXAMPLES[0].saga, express=True).definition
    for name, order, payloads in [("every word", "hold", "inline"), ("other options", "continue", "journal")]:
        saga, render = every_word(on_compensation_failure=order)
        definitions[name] = compile_saga(saga, payloads=payloads, render=render).definition
    for name, fields in {"dangling": {"Next": "Nowhere"}, "too new": {"Output": "{% $a ?? 1 %}", "End": True}}.items():
        definitions[name] = {"QueryLanguage": "JSONata", "StartAt": "A", "States": {"A": {"Type": "Pass", **fields}}}
    return findings_for(definitions)


@pytest.mark.parametrize("name", [*(example.name for example in EXAMPLES), "express", "every word", "other options"])
def test_a_definition_is_valid_and_its_expressions_parse(findings, name):
    assert (findings[name]["structure"], findings[name]["syntax"], findings[name]["diagnostics"]) == ("", [], [])
    assert findings[name]["expressions"] > 10


def test_the_checkers_object_to_a_missing_state_and_to_newer_syntax(findings):
    assert "Nowhere" in findings["dangling"]["structure"]
    assert len(findings["too new"]["syntax"]) == 1
