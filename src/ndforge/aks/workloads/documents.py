"""Kubernetes objects out of YAML and JSON, as people, Helm and kubectl write them."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from ndforge import yamltext
from ndforge.errors import InputError
from ndforge.textfiles import MEGABYTE, decode, read_text

MOST_MB, MOST_YAML_MB, MOST_FILES = 100, 5, 5000
RENDER_IT = "render it first, as in `helm template CHART | ndforge plan mig --workloads - ...`"

_SUFFIXES = (".yaml", ".yml", ".json")
_VALUES_FROM_ALIASES = 100_000
_TEMPLATE = re.compile(r"(?m)^[^#\n\"']*?\{[{%]")


class SourceObject(NamedTuple):
    source: str
    fields: dict[str, Any]


def read_documents(paths: Iterable[str | Path]) -> Iterator[SourceObject]:
    """`-` is standard input. A folder may hold other YAML too, such as a chart's values."""
    for given in paths:
        path = Path(given).expanduser()
        if str(given) == "-":
            yield from parse_documents(_standard_input(), "standard input")
        elif path.is_dir():
            for file in _files(path):
                yield from _objects(read_text(file, limit_mb=MOST_MB), str(file))
        else:
            yield from parse_documents(read_text(path, limit_mb=MOST_MB), str(path))


def parse_documents(text: str, source: str) -> list[SourceObject]:
    if found := list(_objects(text, source)):
        return found
    raise InputError(
        f"{source} holds no Kubernetes object",
        fix="give manifests, or the output of `helm template` or `kubectl get -o yaml`",
    )


def _standard_input() -> str:
    data = sys.stdin.buffer.read(MOST_MB * MEGABYTE + 1)
    if len(data) > MOST_MB * MEGABYTE:
        raise InputError(f"standard input is over {MOST_MB} MB", fix="give one namespace's objects")
    return decode(data, "standard input")


def _files(folder: Path) -> list[Path]:
    files = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and path.is_file()
    )
    if not 0 < len(files) <= MOST_FILES:
        raise InputError(
            f"{folder} has {len(files):,} YAML and JSON files",
            fix=f"name a folder with 1 to {MOST_FILES:,} manifests",
        )
    return files


def _objects(text: str, source: str) -> Iterator[SourceObject]:
    try:
        for value in _values(text, source):
            yield from (SourceObject(source, fields) for fields in _unlisted(value, source))
    except RecursionError:
        raise InputError(
            f"{source} is nested too deeply, or has an alias inside its own anchor",
            fix="check that it is the right file",
        ) from None


def _unlisted(value: object, source: str, **implied: object) -> Iterator[dict[str, Any]]:
    if isinstance(value, list):
        for item in value:
            yield from _unlisted(item, source, **implied)
    elif isinstance(value, dict):
        fields = implied | value
        kind = fields.get("kind")
        if isinstance(kind, str) and kind.endswith("List") and "items" in fields:
            # The API server's own lists, such as a PodList, leave the kind out of their items.
            items = {"kind": kind.removesuffix("List"), "apiVersion": fields.get("apiVersion")}
            yield from _unlisted(fields["items"], source, **items)
        elif kind and isinstance(kind, str):
            yield fields
        elif "apiVersion" in fields and "spec" in fields:
            raise InputError(f"{source} has an object with no kind", fix="add its `kind`")


def _values(text: str, source: str) -> list[object]:
    if text.lstrip().startswith(("{", "[")):
        try:
            return list(_json_values(text))
        except ValueError:
            pass  # It may be YAML in flow style, and if not, that parser names the line.
    if len(text) > MOST_YAML_MB * MEGABYTE:
        raise InputError(
            f"{source} is over the limit of {MOST_YAML_MB} MB for YAML",
            fix=f"use `kubectl get -o json`: JSON may have {MOST_MB} MB",
        )
    expansion = _Expansion(source, len(text) + _VALUES_FROM_ALIASES)
    try:
        return [expansion.plain(node) for node in YAML(typ="safe", pure=True).compose_all(text)]
    except (YAMLError, AssertionError) as error:  # ruamel asserts on a %YAML version it lacks
        raise _unreadable(text, source, error) from None


def _json_values(text: str) -> Iterator[object]:
    """`jq` and `kubectl create --dry-run` print one value after another."""
    decoder, space, position = json.JSONDecoder(), re.compile(r"\S"), 0
    while start := space.search(text, position):
        value, position = decoder.raw_decode(text, start.start())
        yield value


def _unreadable(text: str, source: str, error: Exception) -> InputError:
    if template := _TEMPLATE.search(text):
        line = text.count("\n", 0, template.end()) + 1
        return InputError(f"{source}, line {line}: this is an unrendered template", fix=RENDER_IT)
    fix = "correct the YAML or JSON; indent with spaces"
    return InputError(yamltext.problem(source, error), fix=fix)


class _Expansion:
    """Turns YAML's nodes into plain values. Scalars stay text, so `1e3` and `010` keep theirs."""

    def __init__(self, source: str, most_values: int) -> None:
        self._source, self._left = source, most_values

    def plain(self, node: Node) -> Any:
        self._left -= 1
        if self._left < 0:
            raise InputError(
                f"the aliases in {self._source} expand to over {_VALUES_FROM_ALIASES:,} values",
                fix="check that it is the right file",
            )
        if isinstance(node, ScalarNode):
            return None if str(node.tag).endswith(":null") else node.value
        if isinstance(node, MappingNode):
            return self._mapping(node)
        return [self.plain(item) for item in node.value]

    def _mapping(self, node: MappingNode) -> dict[str, Any]:
        """Of a repeated key the last counts, as for kubectl."""
        merged: dict[str, Any] = {}
        own = {}
        for key, value_node in node.value:
            if not isinstance(key, ScalarNode):  # how YAML sees `{{ .Values.gpus }}`
                raise MarkedYAMLError(problem="a key is not text", problem_mark=key.start_mark)
            value = self.plain(value_node)
            if key.value != "<<":
                own[key.value.strip()] = value
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise MarkedYAMLError(problem="<< needs a map", problem_mark=key.start_mark)
                merged = base | merged
        return merged | own
