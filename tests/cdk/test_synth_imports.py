"""An app does not wait for modules that only other apps need."""

import os
import subprocess
import sys

APP = """
import sys
from support.templates import deploy, new_stack

deploy(new_stack()).add_queue_trigger()
print(*sys.modules)
"""


def test_a_saga_without_routes_or_tasks_does_not_load_their_modules():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", APP], env=environment, capture_output=True, text=True, check=True)
    loaded = set(done.stdout.split())
    assert "aws_cdk.aws_lambda" in loaded
    assert not loaded & {"aws_cdk.aws_apigateway", "aws_cdk.aws_apigatewayv2", "aws_cdk.aws_stepfunctions_tasks"}


def test_the_constructs_do_not_load_boto3():
    code = "import sys, stepsaga.cdk; print('boto3' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "False\n"
