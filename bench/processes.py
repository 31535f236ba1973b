"""Other processes: the peers' virtual environments, and an environment that leads to no AWS account."""

import os
import subprocess
import sys
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path

import uv

ROOT = Path(__file__).parents[1]
POWERTOOLS = "aws-lambda-powertools==3.42.2"
# The emulator pins botocore, so it cannot share an environment with libraries that get our version of it.
PEERS = {
    "libraries": [
        POWERTOOLS,
        "aws-durable-execution-sdk-python==2.0.1",
        "aws-durable-execution-sdk-python-testing==1.2.1",
    ],
    "emulator": ["ministack==1.5.33"],
}
_SHARED = {"libraries": ["boto3", "botocore", "pydantic", "fastjsonschema"], "emulator": []}
# CDK's validation of a template takes seconds, whatever made the template.
CDK_SETTINGS = {
    "CDK_VALIDATION": "false",
    "JSII_SILENCE_WARNING_DEPRECATED_NODE_VERSION": "1",
    "JSII_SILENCE_WARNING_END_OF_LIFE_NODE_VERSION": "20",
}


def environment(port: int = 0, **more: str) -> dict[str, str]:
    """Return variables with dummy keys and a loopback endpoint. Nothing can listen on port 0."""
    dropped = ("AWS_", "CDK_", "PYTHON")
    return {name: value for name, value in os.environ.items() if not name.startswith(dropped)} | {
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "PYTHONPATH": os.pathsep.join(map(str, (ROOT, ROOT / "constructs"))),
        **CDK_SETTINGS,
        **more,
    }


def run(*command: object, cwd: Path = ROOT, env: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=cwd, env=env or environment(), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done


@cache
def python_with(peers: str) -> Path:
    """Return the interpreter of a virtual environment that has these peers, installed if need be."""
    folder = ROOT / ".tools/bench" / peers
    requirements = [*PEERS[peers], *(f"{name}=={version(name)}" for name in _SHARED[peers])]
    run(uv.find_uv_bin(), "venv", "--allow-existing", "--python", sys.executable, folder)
    run(uv.find_uv_bin(), "pip", "install", "--compile-bytecode", "--python", folder, *requirements)
    return folder / "bin/python"
