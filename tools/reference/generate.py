"""Write docs/reference/ from the commands' help, the source's findings and the policy rules."""

import ast
import contextlib
import io
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from ndforge import cli
from ndforge_node import cli as agent
from ndforge_policies.reference import reference as rules

ROOT = Path(__file__).parents[2]
_MAKERS = ("Finding", "passed", "warned", "unknown", "failed", "_note")
_NOTE = "`make docs` writes this page from the code."


def pages() -> dict[str, str]:
    return {
        "commands.md": "\n".join(_commands()),
        "findings.md": "\n".join(_findings()),
        "rules.md": f"# Policy rules\n\n{_NOTE} [Python](../python.md#the-policy-pack) says how to "
        f"configure them.\n\n{rules()}",
    }


def _commands() -> Iterator[str]:
    yield f"# Commands\n\n{_NOTE} With `--json`, a command prints one object that has `status` and"
    yield "`findings`, and the keys that are listed under it.\n"
    application, keys = cli.application(), _table_of("json_keys.toml")
    for title, commands in cli.SECTIONS.items():
        yield f"## {title}\n"
        for path in commands:
            with _printed() as text:
                application([*path.split(), "--help"], prog_name="ndforge")
            yield f"### ndforge {path}\n\n```text\n{text.getvalue()}```\n"
            if path in keys:
                yield _table("JSON key", "Holds", keys[path])
    yield "## On a machine of the cluster\n"
    for name in [*agent.COMMANDS, *_subcommands("checkpoint")]:
        yield f"### ndforge-node {name}\n\n```text\n{_agents_help(name)}```\n"


def _subcommands(name: str) -> list[str]:
    choices = re.findall(r"\{(.*?)\}", _agents_help(name))[0]
    return [f"{name} {each}" for each in choices.split(",")]


def _agents_help(name: str) -> str:
    with _printed() as text:
        agent.main([*name.split(), "--help"])
    return text.getvalue()


@contextlib.contextmanager
def _printed() -> Iterator[io.StringIO]:
    with (
        mock.patch.dict(os.environ, COLUMNS="80"),
        contextlib.redirect_stdout(io.StringIO()) as text,
        contextlib.suppress(SystemExit),
    ):
        yield text


def _findings() -> Iterator[str]:
    meanings = _table_of("findings.toml")
    known = {name for rows in meanings.values() for names in rows for name in names.split(", ")}
    if unexplained := sorted(set(_ids_in_the_source()) - known):
        raise SystemExit(f"add these to tools/reference/findings.toml: {', '.join(unexplained)}")
    yield f"# Findings\n\n{_NOTE} A finding is one check's verdict on one subject. Its message"
    yield "may be reworded, so programs should read its `id`, `status`, `action` and `facts`.\n"
    for title, rows in meanings.items():
        yield f"## {title}\n\n{_table('Id', 'Meaning', rows)}"


def _ids_in_the_source() -> Iterator[str]:
    files = (
        file for top in ("src", "cloud-init", "components") for file in ROOT.glob(f"{top}/**/*.py")
    )
    for text in (file.read_text(encoding="utf-8") for file in files):
        for node in ast.walk(ast.parse(text)) if "findings import" in text else ():
            match node:
                case ast.Call(ast.Name(maker), [ast.Constant(str(name)), *_]) if maker in _MAKERS:
                    if " " not in name:
                        yield name


def _table_of(name: str) -> dict[str, dict[str, str]]:
    return tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))


def _table(first: str, second: str, rows: dict[str, str]) -> str:
    lines = (f"| {_as_code(names)} | {text} |\n" for names, text in rows.items())
    return f"| {first} | {second} |\n|---|---|\n{''.join(lines)}"


def _as_code(names: str) -> str:
    return ", ".join(name if " " in name else f"`{name}`" for name in names.split(", "))


if __name__ == "__main__":
    for page, content in pages().items():
        (ROOT / "docs/reference" / page).write_text(content, encoding="utf-8")
