"""The `teams` key, and the keys of monitoring, as people type them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from ndforge import values, yamltext
from ndforge.errors import InputError
from ndforge.spec.fields import Count, Integer, NestedModel
from ndforge.textfiles import named_file, read_text
from ndforge_node.site import NO_TEAM

_LONGEST_RULES = 16_000  # the head's user data must hold them


def team_name(given: object) -> str:
    name = str(given).strip().lower()  # as Slurm stores it
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,31}", name) or name in ("root", NO_TEAM):
        raise InputError(
            f"a team cannot be called {name[:40]!a}",
            fix="use up to 32 letters, digits, - and _, and start with a letter",
        )
    return name


class TeamSpec(NestedModel):
    synonyms = dict.fromkeys(("gpus", "gpulimit"), "maxGpus") | {"shares": "share"}

    share: Annotated[Integer, Field(ge=1, le=1_000_000)] = 1
    max_gpus: Count | None = None


def _by_name(given: object) -> object:
    if not isinstance(teams := values.from_json(given), Mapping):
        raise InputError(
            "this is not a map of teams", fix="write each as `vision: {share: 2, maxGpus: 64}`"
        )
    return {team_name(name): settings or {} for name, settings in teams.items()}


Teams = Annotated[dict[str, TeamSpec], BeforeValidator(_by_name)]


def rule_file(given: str, base: Path) -> str:
    """A file of Prometheus's rules: its path, its text, or its content as part of the config."""
    is_inline = "\n" in given.strip() or given.lstrip().startswith(("{", "groups:"))
    text = given if is_inline else read_text(named_file(given.strip(), base))
    if len(text) > _LONGEST_RULES:
        cause = f"the rules have {len(text):,} characters, and the limit is {_LONGEST_RULES:,}"
        raise InputError(cause, fix="send the metrics to your own Prometheus: metricsRemoteWrite")
    try:
        rules = yamltext.load(text, YAML(typ="safe", pure=True))
    except YAMLError as error:
        raise InputError(yamltext.problem("it", error), fix="correct the YAML") from None
    if not (isinstance(rules, dict) and isinstance(rules.get("groups"), list)):
        raise InputError(
            "it has no list `groups`", fix="give a file of Prometheus's alerting rules"
        )
    return text.replace("\r\n", "\n")


def remote_write(given: str) -> str:
    if not re.fullmatch(r"https?://([^\s/@\[\]]+@)?[\w.-]+(:\d+)?([/?][!-~]*)?", given, re.ASCII):
        fix = "give one such as https://prometheus.example.com/api/v1/write"
        raise InputError("this is not a URL", fix=fix)
    return given
