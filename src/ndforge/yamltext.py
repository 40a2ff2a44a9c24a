"""YAML that keeps its comments and the spelling of its values, and its errors in one line."""

import io
import sys

from ruamel.yaml import YAML


def round_trip() -> YAML:
    """It indents as Pulumi does. Quotes stay, as `yes` and `"yes"` differ in YAML 1.1."""
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, sys.maxsize
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


def dumps(document: object, yaml: YAML | None = None) -> str:
    text = io.StringIO()
    (yaml or round_trip()).dump(document, text)
    return text.getvalue()


def problem(source: object, error: Exception) -> str:
    """The error's own text quotes the line, or a repeated key's value, which may be a secret."""
    mark = getattr(error, "problem_mark", None)
    place = f"{source}, line {mark.line + 1}," if mark else source
    said = getattr(error, "problem", None) or str(error).partition("\n")[0]
    return f"{place} is not valid YAML: {said.partition(' with value')[0]}"
