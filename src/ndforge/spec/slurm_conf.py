"""The `slurmConf` key: the user's own lines for slurm.conf, as a map or as text."""

import re
from collections.abc import Iterator, Mapping

from ndforge import values
from ndforge.errors import InputError

_MAX_CHARACTERS = 16_000  # the head's user data must hold them, beside our own files
_WIRING = re.compile(
    # A line of slurm.conf may set several parameters, so these are looked for in values too.
    r"(?i)(?:^|[\s\"])(ClusterName|SlurmctldHost|SlurmctldPort|SlurmctldPidFile|SlurmUser|AuthType"
    r"|StateSaveLocation|SlurmdSpoolDir|HealthCheckProgram)\s*[-+*/]?="
)
_REPEATABLE = re.compile(
    r"(?i)PartitionName|NodeName|NodeSet|DownNodes|(Prolog|Epilog)(Slurmctld)?"
)
_COMMENT = re.compile(r"(?<!\\)#.*")


def parameters(given: object) -> dict[str, str]:
    """Each parameter's value, which has one line for each time that the parameter is written."""
    spellings: dict[str, str] = {}
    lines: dict[str, list[str]] = {}
    for typed, value in _pairs(values.from_json(given)):
        _check(typed, value)
        name = spellings.setdefault(typed.lower(), typed)
        if name in lines and not _REPEATABLE.fullmatch(name):
            raise InputError(
                f"{name} has several values, and Slurm would keep only the last",
                fix="give it one, with commas between the items of a list",
            )
        lines.setdefault(name, []).append(value)
    length = sum(len(f"{name}={value}\n") for name in lines for value in lines[name])
    if length > _MAX_CHARACTERS:
        raise InputError(
            f"these lines have {length:,} characters, and the limit is {_MAX_CHARACTERS:,}",
            fix="name nodes by ranges, or add the rest to slurm.conf on the head",
        )
    return {name: "\n".join(each) for name, each in lines.items()}


def _pairs(given: object) -> Iterator[tuple[str, str]]:
    if isinstance(given, Mapping):
        for name, value in given.items():
            yield from ((str(name).strip(), line) for line in _lines(value))
        return
    for line in _lines(given):
        if setting := _COMMENT.sub("", line).strip():
            name, equals, value = setting.partition("=")
            if not equals and setting.split()[0].lower() != "include":
                raise InputError(f"{setting[:60]!a} has no =", fix="write `Name=value` lines")
            yield name.strip(), value.strip()


def _lines(value: object) -> list[str]:
    """Nothing at all is one empty line, which turns off ndforge's own value."""
    if isinstance(value, list | tuple):
        return [line for item in value for line in _lines(item) if line] or [""]
    if isinstance(value, Mapping):
        raise InputError(
            "a parameter's value cannot be a map",
            fix="write it as in slurm.conf, such as `PartitionName: debug Nodes=ALL MaxTime=30`",
        )
    if isinstance(value, bool):
        return ["YES" if value else "NO"]
    text = "" if value is None else str(value).replace("\t", " ")
    return [line.strip() for line in text.split("\n") if line.strip()] or [""]


def _check(name: str, value: str) -> None:
    if re.match(r"(?i)include\b", name):
        raise InputError(
            "an Include would name a file that ndforge does not deliver",
            fix="put that file's lines here",
        )
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*", name):
        raise InputError(
            f"{name[:60]!a} is not the name of a Slurm parameter",
            fix="use letters and digits, as in MaxJobCount",
        )
    if wiring := _WIRING.search(f"{name}={value}"):
        raise InputError(f"the cluster depends on ndforge's own {wiring[1]}", fix="remove it")
    if not value.isprintable():
        raise InputError(f"{name} has a control or invisible character", fix="retype its value")
    if value.endswith("\\"):
        raise InputError(
            f"{name} ends with a backslash, which would join it to the next line",
            fix="write the whole value on one line",
        )
    if _COMMENT.search(value):
        raise InputError(
            f"Slurm would drop the rest of {name} from the #",
            fix="write \\# for the character, or remove the comment",
        )
