"""Runs the independent checkers of check_definitions.js."""

import json
import re
import subprocess

from support.cloud import ROOT


def findings_for(definitions):
    """Take `{name: definition}`, and return what each checker found under the same names."""
    version = "arn:aws:lambda:eu-west-1:123456789012:function:Shop-SagaControl1A2B3C4D-x9Yz:12"
    text = re.sub(r"\$\{(Participant_|External_|Control)\w*\}", version, json.dumps(definitions))
    checker = ["node", ROOT / "tests/support/check_definitions.js"]
    return json.loads(subprocess.run(checker, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout)
