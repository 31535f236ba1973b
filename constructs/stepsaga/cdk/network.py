"""Checks that a function in a VPC can reach the AWS services that stepsaga's code in it calls.

Missing endpoints are reported and not added. They belong to the VPC, which other stacks share: a second endpoint for
the same service fails to deploy, and an interface endpoint is billed by the hour.
"""

from collections.abc import Iterable

import jsii
from aws_cdk import Annotations, Stack, aws_lambda
from aws_cdk import aws_ec2 as ec2
from constructs import IValidation

from stepsaga.cfn.intrinsics import SymbolicResolver

# For each prefix of an IAM action, the CDK constant for the service's endpoint. KMS and CloudWatch Logs are absent
# because other services call them on the function's behalf.
_ENDPOINTS = {
    "dynamodb": "GatewayVpcEndpointAwsService.DYNAMODB",
    "s3": "GatewayVpcEndpointAwsService.S3",
    "sqs": "InterfaceVpcEndpointAwsService.SQS",
    "states": "InterfaceVpcEndpointAwsService.STEP_FUNCTIONS",
    "lambda": "InterfaceVpcEndpointAwsService.LAMBDA_",
    "events": "InterfaceVpcEndpointAwsService.EVENTBRIDGE",
}


@jsii.implements(IValidation)
class EndpointCheck:
    """Fails synthesis if a function's subnets have neither a route out nor an endpoint for a service that it calls.

    It runs during synthesis, because endpoints and grants may be added after the function. Where the app does not
    define the whole network, it only warns.

    Args:
        function: The function.
        vpc: The VPC that it is in.
    """

    def __init__(self, function: aws_lambda.Function, vpc: ec2.IVpc) -> None:
        self._function = function
        self._vpc = vpc
        self._services: set[str] = set()
        function.node.add_validation(self)

    def require(self, actions: Iterable[str]) -> None:
        """Record that the function calls these IAM actions."""
        self._services |= {action.partition(":")[0] for action in actions} & _ENDPOINTS.keys()

    def validate(self) -> list[str]:
        """Report the services that the function could not reach."""
        subnets = self._subnets_without_nat()
        if not subnets or not (missing := sorted(self._services - self._services_with_endpoints(subnets))):
            return []
        message = (
            f"{self._function.node.path} is in subnets without a NAT gateway, and has no VPC endpoint for "
            f"{', '.join(missing)}, so its calls would time out; use subnets of the type PRIVATE_WITH_EGRESS, or add "
            f"endpoints for {', '.join(f'ec2.{_ENDPOINTS[service]}' for service in missing)}"
        )
        if all(map(self._has_no_other_way_out, subnets)):
            return [message]
        advice = "If the network provides for this outside the app, acknowledge this warning."
        Annotations.of(self._function).add_warning_v2("stepsaga:vpcEndpoints", f"{message}. {advice}")
        return []

    def _subnets_without_nat(self) -> list[ec2.ISubnet]:
        resource = self._function.node.default_child
        assert isinstance(resource, aws_lambda.CfnFunction)
        chosen = resource._cfn_properties["vpcConfig"]["subnetIds"]
        # A function gets no public IP address, so a public subnet's internet gateway is of no use to it.
        return [s for s in (*self._vpc.isolated_subnets, *self._vpc.public_subnets) if s.subnet_id in chosen]

    def _services_with_endpoints(self, subnets: list[ec2.ISubnet]) -> set[str]:
        found = set()
        for endpoint in self._vpc.node.root.node.find_all():
            if isinstance(endpoint, ec2.CfnVPCEndpoint) and endpoint.vpc_id == self._vpc.vpc_id:
                # A gateway endpoint serves the route tables that it lists. The SDK finds an interface endpoint only
                # through private DNS.
                tables = endpoint.route_table_ids or ()
                if endpoint.private_dns_enabled or all(s.route_table.route_table_id in tables for s in subnets):
                    name = SymbolicResolver().resolve(Stack.of(endpoint).resolve(endpoint.service_name))
                    found.add(str(name).rpartition(".")[2])
        return found

    @staticmethod
    def _has_no_other_way_out(subnet: ec2.ISubnet) -> bool:
        """Return whether the app defines the subnet, and gives it no route such as one to a transit gateway."""
        routes = [child for child in subnet.node.children if isinstance(child, ec2.CfnRoute)]
        return isinstance(subnet, ec2.Subnet) and all(
            route.gateway_id and route.destination_cidr_block == "0.0.0.0/0" for route in routes
        )
