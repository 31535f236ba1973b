"""The templates of one app before and after the changes that teams make. Only the public API is used."""

from functools import cache

from aws_cdk import RemovalPolicy, aws_lambda
from aws_cdk import aws_iam as iam

from stepsaga import External, Step, for_each, ref
from stepsaga.cdk import Bundle, ParticipantFunction
from support.templates import Order, Synthesized, charge, deploy, money, new_stack, plain_function, reserve, shop

CHANGES = ("code", "binding", "participant", "tracing", "grant", "distributed", "bound version", "express")


@cache
def template(*changes):
    stack = new_stack()
    if "bound version" in changes:
        hotel = plain_function(stack, "Hotel").current_version
    else:
        name = "inn" if "binding" in changes else "hotel"
        hotel = aws_lambda.Function.from_function_arn(
            stack, "Hotel", f"arn:aws:lambda:us-east-1:111111111111:function:{name}"
        )
    steps = [for_each(ref(Order).lines, reserve, distributed=True) if "distributed" in changes else reserve]
    steps += [Step("book", action=External("book"), read_only=True)]
    options = {"tracing": "tracing" in changes, "express": "express" in changes, "bindings": {"book": hotel}}
    if "participant" in changes or "published" in changes:
        steps.append(charge)
    if "published" in changes:
        options["participants"] = {"money": ParticipantFunction(stack, "Pay", participant=money, bundle=Bundle.skip())}
    if "own role" in changes:
        options["role"] = iam.Role(stack, "Own", assumed_by=iam.ServicePrincipal("states.amazonaws.com"))
    if "retain" in changes:
        options["removal_policy"] = RemovalPolicy.RETAIN
    machine = deploy(stack, shop(*steps), **options)
    if "code" in changes:
        machine.function("stock").add_environment("RELEASE", "2")
    if "grant" in changes:
        machine.grant_reply(machine.function("stock"))
    return Synthesized(stack).json
