"""`ndforge diagnose`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ndforge import catalogue
from ndforge.cli.common import JsonOption
from ndforge.cli.spinner import paused
from ndforge.cli.terminal import show, wants_colour
from ndforge.diagnose import files
from ndforge.diagnose.expectations import Expectations
from ndforge.diagnose.report import Diagnosis, as_json, as_text, overall, printable
from ndforge.errors import InputError


def diagnose(
    names: Annotated[list[str], typer.Argument(metavar="FILE...", help="A file, or - for stdin.")],
    size: Annotated[
        str | None, typer.Option(help="Expect this VM size's counts and rates.")
    ] = None,
    nodes: Annotated[int | None, typer.Option(help="How many nodes ran the NCCL job.")] = None,
    json_output: JsonOption = False,
) -> None:
    """Judge a node's snapshot, a log, or pasted tool output.

    Files are recognised by their content. Exit codes: 0 pass or warn, 1 fail, 2 bad usage or
    input, 3 unknown.
    """
    if nodes is not None and nodes < 1:
        raise InputError(f"--nodes is {nodes}", fix="give 1 or more")
    expected = Expectations(None if size is None else catalogue.lookup(size), nodes)
    diagnoses = [(name, _diagnose(name, expected)) for name in names]
    if json_output:
        print(as_json(diagnoses))
    else:
        show(as_text(diagnoses, colour=wants_colour()))
    raise typer.Exit(overall(diagnoses).exit_code)


def _diagnose(name: str, expected: Expectations) -> Diagnosis:
    try:
        if name == "-":
            with paused():  # someone may be pasting
                return files.diagnose(sys.stdin.buffer, expected)
        with Path(name).open("rb") as file:
            return files.diagnose(file, expected)
    except OSError as error:
        cause, fix = f"cannot read {name}: {error.strerror}", "check the path"
    except InputError as error:
        cause, fix = f"{name}: {error.cause}", error.fix
    raise InputError(printable(cause), fix=fix)
