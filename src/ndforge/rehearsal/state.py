"""What a rehearsal remembers between calls, in one file."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from ndforge.errors import InputError

FORMAT = 1
Resources = dict[str, dict[str, Any]]  # by lower-case id


class RehearsedVm(msgspec.Struct, kw_only=True, rename="camel"):
    """A scale set's instance, or a lone VM."""

    owner: str  # the lower-case id of the scale set, or the VM's own
    number: int | None  # the instance id
    name: str  # the host name
    vm_id: str
    created: str
    address: str | None
    model: str = ""  # the key of the profile that it was last brought up to
    imaged_with: str = ""  # the key of the profile that its disk was made from
    version: str | None = None  # of the image
    disk: str = ""
    power: str = "starting"
    provisioning: str = "Creating"
    problem: str = ""  # an error code
    boots: int = 0
    hosts: int = 0  # how many it has been on; local NVMe does not follow it


class Operation(msgspec.Struct, kw_only=True, rename="camel"):
    id: str
    action: str
    vm_ids: list[str]
    status: str = "InProgress"
    problem: str = ""
    was_seen: bool = False


class State(msgspec.Struct, kw_only=True, rename="camel"):
    format: int
    resources: Resources
    machines: list[RehearsedVm] = []
    profiles: dict[str, dict[str, Any]] = {}  # stored once, as custom data is large
    operations: list[Operation] = []
    last_numbers: dict[str, int] = {}  # by scale set
    serial: int = 0

    def machines_of(self, owner: str) -> list[RehearsedVm]:
        return [machine for machine in self.machines if machine.owner == owner.lower()]


@contextmanager
def opened(file: Path) -> Iterator[State]:
    """Locked, as threads and rehearsals share it. Changes are saved unless the block raises."""
    with file.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        stored = file.read_bytes() if file.exists() else None
        state = State(format=FORMAT, resources={}) if stored is None else _decoded(stored, file)
        yield state
        if (changed := msgspec.json.encode(state)) != stored:
            draft = file.with_suffix(".draft")
            draft.write_bytes(changed)
            draft.replace(file)


def _decoded(stored: bytes, file: Path) -> State:
    try:
        if (state := msgspec.json.decode(stored, type=State)).format == FORMAT:
            return state
    except msgspec.DecodeError:
        pass
    raise InputError(
        f"{file} is damaged, or from a newer ndforge",
        fix=f"delete {file.parent} to start the rehearsal afresh",
    )
