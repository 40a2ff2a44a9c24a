"""`ndforge diagnose`. It parses its own arguments, so that it starts without typer."""

import argparse
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from ndforge.cli.common import JsonOption
from ndforge.cli.terminal import wants_colour
from ndforge.diagnose.expectations import Expectations
from ndforge.diagnose.report import Diagnosis, as_json, as_text, overall, printable
from ndforge.errors import InputError

SUMMARY = "Judge a node's snapshot, a log, or pasted tool output."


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
    expected = _expectations(size, nodes)
    diagnoses = [(name, _diagnose(name, expected)) for name in names]
    if json_output:
        print(as_json(diagnoses))
    else:
        text = as_text(diagnoses, colour=wants_colour())
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "replace").decode(encoding))
    raise typer.Exit(overall(diagnoses).exit_code)


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    expected = _expectations(options.size, options.nodes)
    diagnoses = [(name, _diagnose(name, expected)) for name in options.files]
    if options.json:
        print(as_json(diagnoses))
    else:
        text = as_text(diagnoses, colour=wants_colour())
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "replace").decode(encoding))
    return overall(diagnoses).exit_code


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ndforge diagnose",
        description=f"{SUMMARY} Files are recognised by their content.",
        epilog="Exit codes: 0 pass or warn, 1 fail, 2 bad usage or input, 3 unknown.",
        allow_abbrev=False,
    )
    parser.add_argument("files", nargs="+", metavar="FILE", help="a file, or - for stdin")
    parser.add_argument("--size", metavar="S", help="expect this VM size's counts and rates")
    parser.add_argument("--nodes", metavar="N", type=int, help="how many nodes ran the NCCL job")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def _expectations(size: str | None, nodes: int | None) -> Expectations:
    if nodes is not None and nodes < 1:
        raise InputError(f"--nodes is {nodes}", fix="give 1 or more")
    if size is None:
        return Expectations(nodes=nodes)
    from ndforge import catalogue

    return Expectations(catalogue.lookup(size), nodes)


def _diagnose(name: str, expected: Expectations) -> Diagnosis:
    from ndforge.diagnose.files import diagnose

    try:
        if name == "-":
            return diagnose(sys.stdin.buffer, expected)
        with open(name, "rb") as file:  # noqa: PTH123
            return diagnose(file, expected)
    except OSError as error:
        cause, fix = f"cannot read {name}: {error.strerror}", "check the path"
    except InputError as error:
        cause, fix = f"{name}: {error.cause}", error.fix
    raise InputError(printable(cause), fix=fix)
