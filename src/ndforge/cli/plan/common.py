"""What the planners' commands share: their flags, and how an answer is shown."""

import json
import os
import shutil
import sys
import textwrap
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import typer
from typer.core import TyperCommand

from ndforge.cli.terminal import fitted, wants_colour
from ndforge.errors import NdforgeError
from ndforge.plan.answer import Answer
from ndforge_node.findings import render_text

A = TypeVar("A", bound=Answer)


REQUIRED = ...  # as a flag's default


def option(metavar: str, summary: str, default: object = None) -> Any:
    """Amounts reach the planners as text, so that Python callers can write `32k` too."""
    return typer.Option(default, metavar=metavar, help=summary)


class PlannerCommand(TyperCommand):
    """Lets a repeatable flag take several values, as in `--demand 1g=4 2g=2`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options: list[Any] = self.params
        takes_value = {name for each in options if not each.is_flag for name in each.opts}
        repeatable = {name for each in options if each.multiple for name in each.opts}
        words: list[str] = []
        flag = ""
        for word in args:
            is_value = bool(words) and words[-1] in takes_value
            if is_value and word.startswith("--"):  # or `--svg --json` would write such a file
                ctx.fail(f"Option {words[-1]!r} requires an argument.")
            if not is_value and word.startswith("-") and word != "-":
                flag = word
            elif not is_value and flag in repeatable:
                words.append(flag)
            words.append(word)
        return super().parse_args(ctx, words)


def planner_arguments(ctx: typer.Context, *, without: tuple[str, ...] = ()) -> dict[str, Any]:
    """The command's flags as keywords for its planner, which gives them the same names."""
    names = (str(each.name) for each in ctx.command.params)
    return {name: ctx.params[name] for name in names if name not in (*without, "as_json")}


def estimate_mark(answer: Answer, field: str) -> str:
    return "~" if field in answer.estimates else ""


def show(answer: A, describe: Callable[[A], str], as_json: bool, **extra: object) -> NoReturn:
    """Print an answer, and exit by its status. `describe` marks each estimate with `~`."""
    if as_json:
        _print(json.dumps(answer.as_dict() | extra, indent=2, allow_nan=False))
    else:
        verdicts = render_text(answer.findings, colour=wants_colour())
        sections = [describe(answer), verdicts, _assumptions(answer)]
        if not getattr(answer, "recommended", True):  # then the answer is why there is none
            sections[:2] = sections[1::-1]
        _print(fitted("\n\n".join(filter(None, sections)), sys.stdout))
    sys.exit(answer.status.exit_code)


def _print(text: str) -> None:
    try:
        print(text, flush=True)
    except OSError as error:
        # Without this, Python flushes the broken stream again at exit and prints a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise NdforgeError(f"cannot write the answer: {error.strerror}") from None


def _assumptions(answer: Answer) -> str:
    width = min(shutil.get_terminal_size((100, 0)).columns, 100)
    if not (notes := list(answer.assumptions)):
        return ""
    if answer.estimates:
        notes.append("~ marks an estimate.")
    wrapper = textwrap.TextWrapper(width, "- ", "  ", break_on_hyphens=False)
    return "\n".join(["Assumptions", *map(wrapper.fill, notes)])
