"""Bring /etc/slurm on the head up to date, and keep what was edited there by hand.

slurm.conf is the operator's. It includes ndforge.conf, which holds ndforge's settings and the
stack's `slurmConf`, less any parameter that slurm.conf sets itself.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ndforge_node import store
from ndforge_node.errors import UsageError
from ndforge_node.host import Host, ToolError, ToolExitError, replace_file
from ndforge_node.settings import STATE_DIR
from ndforge_node.site import SLURM_CONFIG_FILE

FOLDER = Path("/etc/slurm")
# The `SlurmConfig` that the controller last took.
APPLIED_FILE = STATE_DIR / "slurm-applied.json"
# More of ndforge's own lines, which the setup writes once the database works.
ACCOUNTING_FILE = STATE_DIR / "accounting.conf"

_MAIN = "slurm.conf"
_INCLUDED = "ndforge.conf"
_GRES = "gres.conf"
# Slurm hands an included file to the nodes only if it lies beside slurm.conf and has no path.
_INCLUDE = f"Include {_INCLUDED}"
_OMIT = "# ndforge-omit:"
_MAIN_HEADING = f"""\
# This file is yours, and `ndforge node sync` keeps it. What you set here wins over {_INCLUDED}.
# Settings in the stack's slurmConf also outlive a rebuild of the head."""
_INCLUDED_HEADING = f"# `ndforge node sync` overwrites this file. Use slurmConf, or {_MAIN}."
# These may appear many times, and each line is about the thing that it names.
_REPEATED = ("partitionname", "nodename", "nodeset", "downnodes", "prolog", "epilog")
# Before release 23.11, the controller takes these only as it starts.
_AT_START = re.compile(r"(?im)^(?:AccountingStorage|PriorityType).*")
_TIMEOUT_SECONDS = 120
_START_SECONDS = 10


@dataclass(frozen=True)
class SlurmConfig:
    settings: list[str]  # ndforge's own lines
    chosen: list[str]  # the lines of `slurmConf`
    files: dict[str, str]  # gres.conf and the like, by name

    def to_json(self) -> str:
        return store.dumps(asdict(self))

    @classmethod
    def load(cls, path: Path) -> SlurmConfig:
        try:
            return store.build(cls, store.read(path))
        except (TypeError, ValueError) as error:
            raise UsageError(f"cannot use {path}: {error}", fix="remove it") from None


def render(config: SlurmConfig, present: Mapping[str, str], applied: SlurmConfig) -> dict[str, str]:
    """The files of /etc/slurm by name, given the `present` ones and what was last `applied`."""
    main = _including(present.get(_MAIN, ""), applied.settings)
    by_hand = {_key(line.removeprefix(_OMIT)) for line in _lines(main)}
    taken = by_hand | set(map(_key, config.chosen))
    lines = [
        *(line for line in config.settings if _key(line) not in taken),
        *(line for line in config.chosen if _key(line) not in by_hand and not line.endswith("=")),
    ]
    unedited = {
        name: text
        for name, text in config.files.items()
        if name not in present or present[name] == applied.files.get(name)
    }
    # slurm.conf comes last, so that it never includes a file that is not there yet.
    return {**unedited, _INCLUDED: _text([_INCLUDED_HEADING, *filter(_key, lines)]), _MAIN: main}


def apply(host: Host) -> None:
    """A running controller takes the new settings, or keeps the ones that it has."""
    config = SlurmConfig.load(SLURM_CONFIG_FILE)
    applied = SlurmConfig.load(APPLIED_FILE) if APPLIED_FILE.exists() else _in_format_1(config)
    # An old slurmd reads gres.conf again in place, and exits on new flags.
    if config.files.get(_GRES) != applied.files.get(_GRES) and _is_before_23_11(host):
        config = replace(config, files=config.files | {_GRES: applied.files[_GRES]})
    accounting = (host.read(str(ACCOUNTING_FILE)) or "").splitlines()
    config = replace(config, settings=[*config.settings, *accounting])
    paths = (FOLDER / name for name in (_MAIN, _INCLUDED, *config.files))
    present = {p.name: p.read_text("utf-8", "surrogateescape") for p in paths if p.exists()}
    wanted = render(config, present, applied)
    if config != applied or any(present.get(name) != text for name, text in wanted.items()):
        is_running = _answers(host)
        if is_running and _needs_a_restart(present, wanted):
            _spare_running_jobs(host)
        _write(wanted)
        if is_running:
            _reconfigure(host, present, wanted)
    replace_file(APPLIED_FILE, config.to_json())
    _refuse_overridden(config, wanted[_MAIN])


def _needs_a_restart(before: Mapping[str, str], after: Mapping[str, str]) -> bool:
    old, new = (_AT_START.findall(files.get(_INCLUDED, "")) for files in (before, after))
    return old != new


def _spare_running_jobs(host: Host) -> None:
    """After an old controller's restart, a job's next step cannot find its nodes' addresses."""
    running = ("squeue", "--noheader", "--states=RUNNING")
    if _is_before_23_11(host) and host.run(*running, timeout=_TIMEOUT_SECONDS).strip():
        raise UsageError(
            "before release 23.11, Slurm can change its accounting only while no job runs",
            fix="run `sudo systemctl restart ndforge-setup` on the head then",
        )


def _is_before_23_11(host: Host) -> bool:
    with contextlib.suppress(ToolError):
        said = host.run("scontrol", "--version", timeout=_TIMEOUT_SECONDS)
        return any(release < "23.11" for release in re.findall(r" (\d\d\.\d\d)", said))
    return False


def _in_format_1(config: SlurmConfig) -> SlurmConfig:
    """What a head that has no record was given: no vendor in gres.conf, and stock requeues."""
    files = {name: re.sub(r" Flags=\w+", "", text) for name, text in config.files.items()}
    kept = (line for line in config.settings if _key(line) != "authinfo")
    settings = [re.sub(r",(sched_interval|requeue_delay)=\d+", "", line) for line in kept]
    return replace(config, settings=settings, files=files)


def _including(main: str, settings: list[str]) -> str:
    """slurm.conf with the Include line. In format 1 it held all of ndforge's settings itself."""
    lines = _lines(main)
    if not lines:
        return _text([_MAIN_HEADING, _INCLUDE])
    if any(re.match(rf"(?i)\s*include\s+(\S*/)?{_INCLUDED}\b", line) for line in lines):
        return main
    ours = [index for index, line in enumerate(lines) if line and line in settings]
    # A partition must follow the defaults and node sets that were put before it.
    place = ours[-1] if ours else 0
    before, after = (
        [line for line in part if line and line not in settings]
        for part in (lines[:place], lines[place:])
    )
    kept = set(map(_key, lines))
    removed = [line.split()[0] for line in settings if _key(line) and _key(line) not in kept]
    omissions = [f"{_OMIT} {setting}" for setting in removed]
    return _text([_MAIN_HEADING, *omissions, *before, _INCLUDE, *after])


def _reconfigure(host: Host, before: Mapping[str, str], after: Mapping[str, str]) -> None:
    restarts = _needs_a_restart(before, after)
    try:
        if restarts:
            host.run("systemctl", "restart", "slurmctld.service", timeout=_TIMEOUT_SECONDS)
            for _ in range(_START_SECONDS):
                if _answers(host):
                    break
                host.sleep(1)
        host.run("scontrol", "reconfigure", timeout=_TIMEOUT_SECONDS)
        host.run("scontrol", "ping", timeout=_TIMEOUT_SECONDS)
    except ToolError as error:
        _write(before)
        # Before release 23.11, a bad setting ends the controller.
        if restarts or not _answers(host):
            host.run("systemctl", "restart", "slurmctld.service", timeout=_TIMEOUT_SECONDS)
        raise UsageError(
            f"Slurm refused the new settings, and keeps its old ones: "
            f"{error.output if isinstance(error, ToolExitError) else error}",
            fix="see `journalctl -u slurmctld`, correct slurmConf, and run `ndforge up`",
        ) from None


def _refuse_overridden(config: SlurmConfig, main: str) -> None:
    by_hand = {_key(line.removeprefix(_OMIT)): line.strip() for line in _lines(main)}
    for line in config.chosen:
        if by_hand.get(_key(line), line).lower() != line.lower():
            raise UsageError(
                f"slurmConf has `{line}`, but `{by_hand[_key(line)]}` in {FOLDER / _MAIN} wins",
                fix="remove one of them",
            )


def _answers(host: Host) -> bool:
    with contextlib.suppress(ToolError):
        return bool(host.run("scontrol", "ping", timeout=_TIMEOUT_SECONDS))
    return False


def _key(line: str) -> str:
    """What a line sets. That is nothing for a comment, a blank line or an Include."""
    setting = re.match(r"\s*(\w+)\s*=\s*([^\s#]*)", line)
    if not setting:
        return ""
    name = setting[1].lower()
    return f"{name}={setting[2]}" if name in _REPEATED else name


def _lines(text: str) -> list[str]:
    """A line that is continued with a backslash counts as one."""
    return [line.rstrip() for line in re.split(r"(?<!\\)\n", text)] if text.strip() else []


def _text(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _write(files: Mapping[str, str]) -> None:
    for name, text in files.items():
        replace_file((FOLDER / name).resolve(), text)
