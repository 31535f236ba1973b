import re
import shlex
import shutil

import click
import pytest

from stepsaga.cli import main
from stepsaga.cli.exit_codes import Exit
from support.command_line import ROOT, python, stepsaga

COMMANDS = (ROOT / "docs/commands.md").read_text(encoding="utf-8")


def shown_in(page):
    text = (ROOT / f"docs/{page}.md").read_text(encoding="utf-8")
    lines = re.findall(r"^stepsaga (.*)", "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)), re.MULTILINE)
    assert lines
    return lines


@pytest.mark.parametrize("page", ["tutorial", "commands"])
def test_every_local_command_shown_runs(page):
    if page == "tutorial":
        stepsaga("init", "project")
    else:
        shutil.copytree(ROOT / "lambdas", "project/lambdas")
        for name in ("app.py", "cdk.json", "pyproject.toml"):
            shutil.copy(ROOT / name, "project")
    for words in map(shlex.split, shown_in(page)):
        if words[0] in ("run", "check", "graph", "compile", "cost"):
            done = python("-m", "stepsaga", *words, *["--budget", 10] * (words[0] == "check"), cwd="project")
            assert done.code == 0, (words, done.err)


@pytest.mark.parametrize("page", ["tutorial", "commands", "operations"])
def test_every_command_shown_is_one_that_parses(page):
    for line in shown_in(page):
        command, words = main, shlex.split(line)
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        command.make_context(line, words)


def test_every_command_and_exit_code_is_documented():
    assert [name for name in main.commands if f"`{name} " not in COMMANDS] == []
    assert re.findall(r"^\| (\d+) \|", COMMANDS, re.MULTILINE) == [str(code.value) for code in Exit]
