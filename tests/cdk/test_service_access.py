"""What AWS's services, and the network, must allow before a deployed saga works."""

import json

import pytest
from aws_cdk import App, assertions
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_logs as logs
from aws_cdk import aws_sns as sns

from stepsaga import SagaError
from support.templates import Synthesized, deploy, listed, new_stack

THIS_ACCOUNT = {"aws:SourceAccount": {"Ref": "AWS::AccountId"}}
GATEWAY, INTERFACE = ec2.GatewayVpcEndpointAwsService, ec2.InterfaceVpcEndpointAwsService


def for_service(document, service):
    return [s for s in document["Statement"] if s["Principal"] == {"Service": f"{service}.amazonaws.com"}]


def warnings(stack):
    found = assertions.Annotations.from_stack(stack).find_warning("*", assertions.Match.any_value())
    return [text for warning in found if "[ack: stepsaga:" in (text := str(warning.entry.data))]


@pytest.fixture(scope="module")
def encrypted():
    app = App()
    shared, stack = new_stack(app, "Shared"), new_stack(app)
    topic = sns.Topic(shared, "Topic", enforce_ssl=True, master_key=kms.Key(shared, "Key"))
    own_group = logs.LogGroup(stack, "Own", encryption_key=kms.Key(stack, "Other"))
    machine = deploy(
        stack,
        encryption_key=kms.Key(stack, "Key"),
        alarm_topic=topic,
        execution_logs=True,
        functions={"money": {"log_group": own_group}},
    )
    machine.add_event_trigger("Placed", event_pattern=events.EventPattern(source=["shop"]))
    assert warnings(stack) == []
    return Synthesized(stack), Synthesized(shared)


def test_alarms_may_publish_to_a_topic_with_a_policy_and_a_key(encrypted):
    (publish,) = for_service(encrypted[1].one("TopicPolicy")["PolicyDocument"], "cloudwatch")
    (use_key,) = for_service(encrypted[1].one("Key")["KeyPolicy"], "cloudwatch")
    assert (publish["Action"], use_key["Action"]) == ("sns:Publish", ["kms:Decrypt", "kms:GenerateDataKey*"])
    assert publish["Condition"] == use_key["Condition"] == {"StringEquals": THIS_ACCOUNT}


def test_a_topic_keeps_its_default_policy_unless_something_else_replaces_it():
    stack = new_stack()
    plain, later = sns.Topic(stack, "Plain"), sns.Topic(stack, "Later")
    deploy(stack, alarm_topic=plain)
    deploy(stack, id="Second", alarm_topic=later)
    later.grant_publish(iam.ServicePrincipal("budgets.amazonaws.com"))
    policy = Synthesized(stack).one("TopicPolicy")
    assert policy["Topics"][0]["Ref"].startswith("Later")
    assert for_service(policy["PolicyDocument"], "cloudwatch")


def test_a_topics_key_that_cannot_be_opened_to_alarms_is_reported():
    stack = new_stack()
    managed = sns.Topic(stack, "Managed", master_key=kms.Alias.from_alias_name(stack, "Alias", "alias/aws/sns"))
    with pytest.raises(SagaError, match="alias/aws/sns, which CloudWatch cannot be allowed to use"):
        deploy(stack, alarm_topic=managed)
    imported = kms.Key.from_key_arn(stack, "Key", "arn:aws:kms:us-east-1:111111111111:key/k")
    deploy(stack, alarm_topic=sns.Topic(stack, "Imported", master_key=imported))
    assert ["The key of alarm_topic= is imported" in text for text in warnings(stack)] == [True]


def test_every_log_writer_may_use_its_groups_key_through_cloudwatch_logs(encrypted):
    for role in encrypted[0].of_type("Role"):
        (statement,) = (s for s in encrypted[0].statements(role) if "kms:ViaService" in json.dumps(s))
        assert {"kms:Encrypt", "kms:ReEncryptFrom", "kms:DescribeKey"} <= set(statement["Action"])
        assert statement["Resource"]["Fn::GetAtt"][0].startswith("Other" if "money" in role else "Key")


def test_eventbridge_is_trusted_only_for_the_sagas_rules_and_account(encrypted):
    policies = encrypted[0].of_type("QueuePolicy", "SagaTriggerPlaced").values()
    for policy in policies:
        (statement,) = for_service(policy["Properties"]["PolicyDocument"], "events")
        assert statement["Condition"]["ArnEquals"]["aws:SourceArn"]["Fn::GetAtt"][0].startswith("SagaTriggerPlacedRule")
    assert len(policies) == 2
    (statement,) = for_service(encrypted[0].one("Key", "Key")["KeyPolicy"], "events")
    assert statement["Condition"] == {"StringEqualsIfExists": THIS_ACCOUNT}


def test_a_task_in_a_map_runs_child_can_be_woken(encrypted):
    (statement,) = (
        s for s in encrypted[0].statements("SagaWatchdog") if "states:SendTaskSuccess" in listed(s["Action"])
    )
    machine, children = statement["Resource"]
    assert children == {"Fn::Join": ["", [machine, "/*"]]}


def isolated_vpc(stack, *names):
    groups = [ec2.SubnetConfiguration(name=name, subnet_type=ec2.SubnetType.PRIVATE_ISOLATED) for name in names]
    return ec2.Vpc(stack, "Vpc", nat_gateways=0, subnet_configuration=groups)


def test_each_function_in_an_isolated_subnet_needs_an_endpoint_for_each_service_that_it_calls():
    stack = new_stack()
    vpc = isolated_vpc(new_stack(stack.node.root, "Network"), "app", "other")
    used, other = (ec2.SubnetSelection(subnet_group_name=name) for name in ("app", "other"))
    machine = deploy(stack, function_defaults={"vpc": vpc, "vpc_subnets": used})
    machine.grant_reply(machine.function("money"))
    trigger = machine.add_queue_trigger().function
    vpc.add_gateway_endpoint("Elsewhere", service=GATEWAY.DYNAMODB, subnets=[other])
    for function, services in [
        (machine.function("stock"), "dynamodb, s3"),
        (machine.function("money"), "dynamodb, s3, states"),
        (machine.control, "dynamodb, s3, sqs"),
        (machine.watchdog, "dynamodb, s3, sqs, states"),
        (machine.relay, "events"),
        (trigger, "dynamodb, s3, states"),
    ]:
        (message,) = function.node.validate()
        assert f"has no VPC endpoint for {services}, so" in message

    for name in ("DYNAMODB", "S3"):
        vpc.add_gateway_endpoint(name, service=getattr(GATEWAY, name), subnets=[used])
    for name in ("SQS", "STEP_FUNCTIONS", "EVENTBRIDGE"):
        vpc.add_interface_endpoint(name, service=getattr(INTERFACE, name))
    assert warnings(stack) == []


@pytest.mark.parametrize("network", ["imported", "routed"])
def test_a_network_that_the_app_does_not_wholly_define_gets_a_warning(network):
    stack = new_stack()
    if network == "imported":
        ids = {"isolated_subnet_ids": ["subnet-1"], "isolated_subnet_route_table_ids": ["rtb-1"]}
        vpc = ec2.Vpc.from_vpc_attributes(stack, "Vpc", vpc_id="vpc-1", availability_zones=["a"], **ids)
    else:
        vpc = isolated_vpc(stack, "app")
        for subnet in vpc.isolated_subnets:
            subnet.add_route("Out", router_id="tgw-1", router_type=ec2.RouterType.TRANSIT_GATEWAY)
    deploy(stack, functions={"stock": {"vpc": vpc}})
    assert sum("has no VPC endpoint for dynamodb, s3" in text for text in warnings(stack)) == 1
