"""From stack config to a spec, or to one message that covers every bad value."""

import difflib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from ndforge import naming, values
from ndforge.errors import InputError
from ndforge.spec import sshkey
from ndforge.spec.aks import AksPoolSpec, AksSpec
from ndforge.spec.cluster import ClusterSpec
from ndforge.spec.fields import ConflictError, Model, Secret, plain_key
from ndforge.spec.gate import GateSpec
from ndforge.spec.models import BaseSpec
from ndforge.spec.users import UserSpec

NAMESPACE = "ndforge"

S = TypeVar("S", bound=BaseSpec)

_OTHER_WORDS = {
    "location": "region",
    "count": "nodes",
    "capacity": "nodes",
    "nodecount": "nodes",
    "sku": "size",
    "sshkey": "sshPublicKey",
}
_WORDS_FOR_POOLS = ("pool", "nodepools", "agentpools")
_EXAMPLES = {
    "size": "Standard_ND96isr_H100_v5",
    "nodes": "2",
    "region": "eastus",
    "sshPublicKey": "~/.ssh/id_ed25519.pub",
    "name": "ada",
}
# For models with too many keys to list.
_PAGES = {ClusterSpec: "configuration", GateSpec: "health", AksSpec: "aks", AksPoolSpec: "aks"}
_NESTED: dict[object, type[Model]] = {"pools": AksPoolSpec, "users": UserSpec, "gate": GateSpec}
# What a value should be, by the type of pydantic's error. The braces take the error's context.
_WANTED = {
    "int_type": "an integer",
    "int_parsing": "an integer",
    "int_from_float": "an integer",
    "float_type": "a number",
    "float_parsing": "a number",
    "finite_number": "a finite number",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "string_type": "text",
    "model_type": "a map, of indented `key: value` lines",
    "literal_error": "{expected}",
    "greater_than": "more than {gt:g}",
    "greater_than_equal": "{ge} or more",
    "less_than_equal": "{le} or less",
}
_LONGEST_SHOWN = 120


def from_config(config: Mapping[str, Any], *, project: str, stack: str, base: Path) -> ClusterSpec:
    """Read the `ndforge:` keys of a stack's config. Relative paths start at `base`."""
    if is_aks(config):
        raise InputError(
            f"the stack {stack} has {NAMESPACE}:pools, so it is on AKS, and this is for a cluster "
            "with a head node",
            fix="use `ndforge aks` or kubectl",
        )
    return _read(ClusterSpec, config, project, stack, base)


def is_aks(config: Mapping[str, Any]) -> bool:
    return f"{NAMESPACE}:pools" in map(plain_key, config)


def aks_from_config(config: Mapping[str, Any], *, project: str, stack: str) -> AksSpec:
    if not is_aks(config):
        raise InputError(
            f"the stack {stack} has no {NAMESPACE}:pools, so it is not on AKS",
            fix="check that key's spelling, name another stack with -s, or write one with "
            "`ndforge plan mig --write-stack`",
        )
    return _read(AksSpec, config, project, stack, Path())


def _read(model: type[S], config: Mapping[str, Any], project: str, stack: str, base: Path) -> S:
    keys = model.config_keys()
    given: dict[str, Any] = {}
    problems = []
    for full_key, value in config.items():
        namespace, _, typed = full_key.rpartition(":")
        key = keys.get(plain_key(typed))
        if namespace.lower() != NAMESPACE:
            continue
        if key is None:
            problems.append(_unknown_key([typed], value, model))
        elif key in given:
            problems.append(InputError(f"{NAMESPACE}:{key} is set twice", fix="remove one"))
        elif value is not None and value != "":
            given[key] = value
    given.setdefault("name", naming.cluster_name(project, stack))
    try:
        spec = model.model_validate(given, context=base)
    except ValidationError as error:
        # `pulumi config set size ...` files the key under the project's name.
        misfiled = {key.rpartition(":")[2]: key for key in config if key.startswith(f"{project}:")}
        problems += (_explain(detail, given, misfiled) for detail in error.errors())
    if len(problems) == 1:
        raise problems[0]
    if problems:
        raise InputError("\n".join(map(str, problems)))
    return spec.with_secret_keys(key for key, value in given.items() if isinstance(value, Secret))


def _place(steps: Sequence[int | str]) -> str:
    """A key's path as Pulumi writes it, such as `ndforge:users[0].uid`."""
    inner = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps[1:])
    return f"{NAMESPACE}:{steps[0]}{''.join(inner)}"


def _unknown_key(steps: Sequence[int | str], value: object, model: type[Model]) -> InputError:
    keys, typed = model.config_keys(), str(steps[-1])
    words = keys | {word: meant for word, meant in _OTHER_WORDS.items() if meant in keys.values()}
    fix = f"use one of {', '.join(sorted(keys.values()))}"
    if page := _PAGES.get(model):
        fix = f"remove it, or look it up in docs/{page}.md"
    if close := difflib.get_close_matches(plain_key(typed), words, n=1):
        fix = f"did you mean {_place([*steps[:-1], words[close[0]]])}?"
    return InputError(
        f"{_place(steps)} is {_shown(value)}: there is no such key",
        fix=_belongs_elsewhere(typed, model) or fix,
    )


def _belongs_elsewhere(key: str, model: type[Model]) -> str | None:
    if model is ClusterSpec and plain_key(key) in _WORDS_FOR_POOLS:
        return f"did you mean {NAMESPACE}:pools?"
    if model is AksPoolSpec and re.match(r"(?i)(mig)?\dg", key):
        return 'inside braces, quote a layout: mig: "3g,2g,1g"'
    if model is AksPoolSpec and plain_key(key) in AksSpec.config_keys():
        return f"it is the stack's, not a pool's: write {NAMESPACE}:{key}"
    if model is AksSpec and plain_key(key) in AksPoolSpec.config_keys():
        return "move it into a pool"
    return None


def _explain(
    detail: ErrorDetails, given: Mapping[str, Any], misfiled: Mapping[str, str]
) -> InputError:
    steps, value, context = [*detail["loc"]], detail["input"], detail.get("ctx", {})
    error = context.get("error")
    is_secret = bool(steps) and isinstance(given.get(str(steps[0])), Secret)
    if detail["type"] == "extra_forbidden":
        return _unknown_key(steps, Secret() if is_secret else value, _NESTED[steps[0]])
    if detail["type"] == "missing":
        return _missing_key(steps, misfiled)
    if isinstance(error, ConflictError):  # pydantic reports it for the whole map
        steps.append(to_camel(error.field))
        settings = values.from_json(value)
        value = {plain_key(key): settings[key] for key in settings}.get(plain_key(error.field))
    if len(steps) == 1:
        value = given.get(str(steps[0]))
    cause, fix = "ndforge cannot use this value", detail["msg"]
    if isinstance(error, InputError):
        cause, fix = error.cause, error.fix
    elif wanted := _WANTED.get(detail["type"]):
        fix = f"make it {wanted.format(**context)}"
    return InputError(
        f"{_place(steps)} is {_shown(Secret() if is_secret else value)}: {cause}", fix=fix
    )


def _missing_key(steps: Sequence[int | str], misfiled: Mapping[str, str]) -> InputError:
    key, place = str(steps[-1]), _place(steps)
    if len(steps) > 1:
        fix = f"add a line such as `{key}: {_EXAMPLES[key]}` to {_place(steps[:-1])}"
    elif misfiled.get(key, place) != place:
        fix = f"rename {misfiled[key]} to {place}"
    else:
        fix = f"add a line such as `{place}: {_EXAMPLES[key]}` to the stack's config"
    return InputError(f"{place} is not set, and it is required", fix=fix)


def _shown(value: object) -> str:
    text = " ".join(str("not set" if value is None else value).split())
    if isinstance(value, Secret) or sshkey.is_private(text):
        return "(not shown)"
    text = re.sub(r"(?<=://)[^/\s]*@|(?<=\?)\S*=\S*", "...", text)  # a URL's password or token
    return text if len(text) <= _LONGEST_SHOWN else f"{text[: _LONGEST_SHOWN - 3]}..."
