"""Set one key in a stack's config file, and keep its comments, quoting and other values."""

import json
import re

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from ndforge import yamltext
from ndforge.engine.project import Project, is_secret, load_yaml, short_name
from ndforge.errors import InputError
from ndforge.spec.fields import plain_key
from ndforge.textfiles import encoding_of, overwrite, read_text

# ruamel would drop the comments above a `---`, so these first lines are kept aside.
_HEADER = re.compile(r"(?:[ \t]*(?:#.*\n?|\n))*(?:---(?:[ \t]+#.*| *)\n)?")


def set_key(project: Project, stack: str, key: str, value: int | str) -> None:
    """`key` has its namespace, as in `ndforge:nodes`. The file's own spelling of it is kept."""
    path = project.stack_files()[short_name(stack)]
    settings = load_yaml(path)
    config = settings.get("config") or {}
    # Pulumi files a bare key under the project's name.
    spellings = {
        plain_key(full): each for each in config for full in (each, f"{project.name}:{each}")
    }
    spelt = spellings.get(plain_key(key), key)
    if str(config.get(spelt)) == str(value):
        return
    text = _edited(read_text(path), spelt, value)
    expected = settings | {"config": config | {spelt: value}}
    if is_secret(config.get(spelt)) or not _reads_as(text, expected):
        raise InputError(
            f"{key} in {path} is a secret, or setting it would change another value too",
            fix=f"write it as a plain line, such as `{key}: {json.dumps(value)}`",
        )
    stored = path.read_bytes()
    encoding = encoding_of(stored)
    ending = "\r\n" if "\r\n" in stored.decode(encoding) else "\n"
    overwrite(path, [text.replace("\n", ending).encode(encoding)])


def _edited(text: str, key: str, value: int | str) -> str:
    body = _HEADER.sub("", text, count=1)
    yaml = yamltext.round_trip()
    settings = yaml.load(body) or CommentedMap()
    config = settings["config"] = settings.get("config") or CommentedMap()
    if config and not config.fa.flow_style():
        yaml.indent(mapping=config.lc.col)
    # Text is always quoted, as Pulumi would turn the version 22.10 into the number 22.1.
    config[key] = DoubleQuotedScalarString(value) if isinstance(value, str) else value
    header = "".join(f"{line}\n" for line in text.removesuffix(body).splitlines())
    return header + yamltext.dumps(settings, yaml)


def _reads_as(text: str, expected: object) -> bool:
    try:
        return bool(YAML(typ="safe", pure=True).load(text) == expected)
    except YAMLError:
        return False
