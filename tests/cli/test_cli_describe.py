import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support import cli_sagas
from support.command_line import ROOT, assert_transcript, python, stepsaga

ORDER = "support.cli_sagas:order"
IMPORTS = """
import sys
from stepsaga.cli import main
main(sys.argv[1:], standalone_mode=False)
print("imported:", *sorted({"aws_cdk", "jsii", "boto3", "botocore", "moto", "rich"} & sys.modules.keys()))
"""


def test_help_lists_every_command():
    assert_transcript("help", stepsaga("--help").out)


@pytest.mark.parametrize(
    "words", [["--help"], ["compile", ORDER], ["graph", ORDER, "--format", "svg"], ["graph", ORDER, "--json"]]
)
def test_neither_rich_nor_an_aws_library_is_imported_even_in_a_project_with_an_app(words):
    Path("pyproject.toml").write_text(f'[tool.stepsaga]\napp = "app.py"\npaths = [{json.dumps(str(ROOT / "tests"))}]')
    Path("app.py").write_text("import aws_cdk")
    assert python("-c", IMPORTS, *words, cwd=".").out.endswith("\nimported:\n")


def test_compile_prints_the_definition():
    assert stepsaga("compile", ORDER).json == cli_sagas.order.definition()


def test_compile_check_ignores_layout_and_shows_a_change():
    stepsaga("compile", ORDER, "--output", "kept.json")
    kept = json.loads(Path("kept.json").read_text())
    Path("kept.json").write_text(json.dumps(kept, sort_keys=True, indent="\t"), "utf-8-sig", newline="\r\n")
    assert stepsaga("compile", ORDER, "--check", "kept.json").code == 0

    Path("kept.json").write_text(json.dumps(kept | {"StartAt": "charge"}))
    done = stepsaga("compile", ORDER, "--check", "kept.json")
    assert done.code == 1
    assert '-  "StartAt": "charge",\n+  "StartAt": "reserve",' in done.out
    assert stepsaga("compile", ORDER, "--check", "kept.json", "--json").json["same"] is False


def test_graph_has_four_forms():
    billing = "support.cli_sagas:billing"
    assert_transcript("graph", stepsaga("graph", billing).out)
    assert stepsaga("graph", billing, "--format", "mermaid").out.startswith("flowchart")
    assert [step["name"] for step in stepsaga("graph", billing, "--json").json["children"]] == [
        *("reserve", "ship", "invoice")
    ]
    stepsaga("graph", billing, "--output", "billing.svg")
    assert "invoice" in "".join(ElementTree.parse("billing.svg").getroot().itertext())
