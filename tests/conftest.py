import os

pytest_plugins = ["pytester"]

# Set before anything imports boto3, so that no test can find real credentials by accident.
if not os.environ.get("STEPSAGA_TEST_ON_AWS"):
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN"):
        os.environ.pop(name, None)
    os.environ.update(
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
    )

# CDK's own validator triples the time of each synth, and cfn-lint checks the templates in tests of its own.
os.environ.setdefault("CDK_VALIDATION", "false")
