"""The API Gateway routes of a trigger. CDK's modules for them are slow to load, so this is imported on first use."""

from typing import Any

from aws_cdk import aws_apigateway as rest
from aws_cdk import aws_apigatewayv2 as http
from aws_cdk import aws_apigatewayv2_authorizers as authorizers
from aws_cdk import aws_apigatewayv2_integrations as integrations
from aws_cdk import aws_lambda
from constructs import Construct

from stepsaga.cdk.nag import acknowledge
from stepsaga.cdk.triggers import Trigger
from stepsaga.runtime.api import RUNS_PATH, TICKET


def from_api(
    scope: Construct, function: aws_lambda.Function, api: Any, path: str, authorizer: Any, with_status: bool
) -> Trigger:
    """Send a function the POSTs for a path of an `HttpApi` or a `RestApi`, and perhaps the GETs for its runs."""

    def add(id: str, verb: str, path: str) -> http.HttpRoute | rest.Method:
        if not hasattr(api, "rest_api_id"):
            return http.HttpRoute(
                scope,
                id,
                http_api=api,
                route_key=http.HttpRouteKey.with_(path, http.HttpMethod[verb]),
                integration=integrations.HttpLambdaIntegration("Integration", function),
                authorizer=authorizer or authorizers.HttpIamAuthorizer(),
            )
        method: rest.Method = api.root.resource_for_path(path).add_method(
            verb,
            rest.LambdaIntegration(function, allow_test_invoke=False),
            authorizer=authorizer,
            authorization_type=None if authorizer else rest.AuthorizationType.IAM,
        )
        if authorizer is None:
            acknowledge(method, "COG4", "Callers are authorized by IAM.")
        return method

    route, below = add("Route", "POST", path), f"{path.rstrip('/')}/{RUNS_PATH}/{{{TICKET}}}"
    return Trigger(function, route=route, status_route=add("StatusRoute", "GET", below) if with_status else None)
