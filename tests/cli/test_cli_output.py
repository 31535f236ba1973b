"""Tables and progress, in a pipe and on a terminal."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from stepsaga.cli.output import table

JOB = """
import sys, time, click
from stepsaga.cli.output import json_option, progress, say, users_code

@click.command()
@json_option
def job(as_json):
    with users_code(), progress("scenarios") as advance:
        time.sleep(0.11)
        advance(3, 7)
        print("[bold]a[/bold] :smile: " + "x" * 200)
        print("[/unfinished] :smile:", end="", flush=True)
    say(f"rich imported: {'rich' in sys.modules}")

job()
"""


def test_a_cell_is_never_read_as_markup_and_control_characters_are_escaped():
    rows = [("[bold]a[/bold]", ":smile:"), ("[/]\\[x]", "a\x1b[2J\n\tb\u202e")]
    assert table(rows).splitlines() == ["[bold]a[/bold]  :smile:", r"[/]\[x]         a\x1b[2J\n\tb\u202e"]


@pytest.mark.parametrize("env", [{}, {"COLUMNS": "20"}, {"FORCE_COLOR": "1", "TERM": "dumb"}, {"TTY_COMPATIBLE": "1"}])
def test_a_long_cell_is_neither_wrapped_nor_cut_nor_styled(env, monkeypatch):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    arn, why = "arn:aws:states:" + "x" * 2000, "a  reason " * 500 + "."
    assert table([("keep", arn, why)]) == f"keep  {arn}  {why}"


def test_columns_line_up_after_wide_and_combining_characters():
    rows = [("注文", "a"), ("Zoe\u0308", "b"), ("", "c"), ("", "")]
    assert table(rows).split("\n") == ["注文  a", "Zoe\u0308   b", "      c", ""]


def test_a_table_without_rows_is_empty():
    assert table([]) == ""


def with_stderr_on_a_terminal(*words):
    """Return what the job wrote to standard output, and what it wrote to the terminal."""
    screen, terminal = pty.openpty()
    command = [sys.executable, "-c", JOB, *words]
    env = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=env, text=True) as job:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as file, suppress(OSError):  # Linux raises EIO at the end.
            while chunk := file.read(4096):
                shown += chunk
        return job.stdout.read(), shown.decode()


def test_a_terminal_gets_a_bar_and_what_handlers_print_stays_as_it_is():
    out, shown = with_stderr_on_a_terminal()
    assert out == "rich imported: True\n"
    assert "3 of 7" in shown
    assert "[bold]a[/bold] :smile: " + "x" * 200 in shown
    assert "[/unfinished] :smile:" in shown


def test_json_draws_no_bar_even_on_a_terminal():
    out, shown = with_stderr_on_a_terminal("--json")
    assert out == "rich imported: False\n"
    assert "\x1b" not in shown
