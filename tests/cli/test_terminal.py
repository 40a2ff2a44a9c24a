"""Help, and how output looks in a terminal."""

import io
import os
import re
import subprocess
import sys
from importlib.metadata import version

import pytest

from ndforge.cli import COMMANDS, terminal
from support.builders import H100, ndforge
from support.terminal import WIDTH, in_terminal


class Narrow(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def narrow(monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    return Narrow()


def test_version():
    assert ndforge("--version").out == f"ndforge {version('ndforge')}\n"


@pytest.mark.parametrize("command", ["", "node", "plan", *COMMANDS])
def test_help_is_short_to_ask_for_and_has_no_line_cut_off(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    answer = ndforge(*command.split(), "-h")
    assert (answer.code, answer.out.startswith(f"Usage: ndforge {command}")) == (0, True)
    lines = answer.out.splitlines()
    assert [line for line in lines if len(line) > WIDTH or line.endswith(" ...")] == []


def test_commands_are_listed_in_groups_with_their_whole_summary():
    listing = " ".join(ndforge("-h").out.split())
    assert "Watch and repair it: status " in listing
    assert "Their NVMe is wiped, and the capacity may not return." in listing


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("ndforge node re", "reboot"), ("ndforge resize --rem", "--remove"), ("ndforge st", "status")],
)
def test_the_shell_completes_commands_and_options(typed, offered):
    asked = {"COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    variables = os.environ | asked | {"_NDFORGE_COMPLETE": "complete_bash"}
    said = subprocess.check_output([sys.executable, "-m", "ndforge"], env=variables, text=True)
    assert offered in said.split()


@pytest.mark.parametrize(
    "command",
    [
        "sizes",
        "plan train --model llama-3.1-70b --tokens 20B --deadline 14d",
        "plan serve --model llama-3.1-405b --context 32k --sequences 200",
        f"plan mig --size {H100} --demand 1g=30 2g=12 3g=10",
        "plan nic --model 70B --gpus 1000 --step 2s",
    ],
)
def test_answers_fit_80_columns_and_lose_no_word(command):
    seen = in_terminal(*command.split())
    assert [line for line in seen.lines if len(line) > WIDTH] == []
    assert set(ndforge(*command.split()).out.split()) - set(" ".join(seen.lines).split()) <= {
        "NOTES"
    }


def test_a_finding_wraps_under_its_subject_and_a_command_stays_whole(narrow):
    command = "az quota update --resource-name standardNDSH100v5Family --limit-object value=192"
    fix = "        fix: see `a b c d e f g h i j k l m n o p q r`"
    text = f"FAIL    quota: {'short ' * 8}[quota]\n{fix}"
    assert terminal.fitted(f"{text}\n        {command}", narrow).splitlines() == [
        "FAIL    quota: short short short short short short",
        "        short short [quota]",
        "        fix: see",
        "             `a b c d e f g h i j k l m n o p q r`",
        f"        {command}",
    ]
    assert terminal.fitted(text, io.StringIO()) == text
    red = ("FAIL    ", "\x1b[1;31mFAIL    \x1b[0m")
    assert terminal.fitted(text.replace(*red), narrow) == terminal.fitted(text, narrow).replace(
        *red
    )


def test_a_last_column_with_no_room_goes_under_its_row(narrow, monkeypatch):
    monkeypatch.setattr(sys, "stdout", narrow)
    rows = [("HOST", "REASON"), ("a" * 30, ""), ("b" * 30, "its GPU has fallen off the bus")]
    assert terminal.table(rows).splitlines() == [
        "HOST",
        "a" * 30,
        "b" * 30,
        "    its GPU has fallen off the bus",
    ]


def test_a_spinner_shows_while_azure_is_asked_and_leaves_no_trace(arm):
    command = ("preflight", "--size", H100, "--nodes", 2, "--region", "eastus")
    seen = in_terminal(*command)
    assert re.search(r"0:00:0\d\S* ndforge preflight", seen.written)
    assert " ".join(seen.lines).split() == ndforge(*command).out.split()
    assert max(map(len, seen.lines)) <= WIDTH
