"""Where the loop and its operators meet: a folder on the head's durable disk.

Nobody can log in to the loop's VM. It reads its orders here, and posts what it does.
"""

import base64
import io
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from ndforge.control.autorepair.history import Entry
from ndforge.control.autorepair.view import Orders
from ndforge.control.ports import Order, Request
from ndforge_node.site import CONTROLLER_DISK
from ndforge_node.site import REPAIR_FOLDER as FOLDER

FORMAT = 1
ORDERS, REPORT, LOG, EVIDENCE = "orders.json", "report.json", "log.json", "evidence"
MOST_EVIDENCE_BYTES = 1_000_000_000

_MOST_BYTES = 2_000_000
_MARK = "ndforge-board"
_Content = TypeVar("_Content")
# Without its disk, the folder would read as empty, and an order to pause would go unseen.
_ON_ITS_DISK = (
    f"mountpoint -q {CONTROLLER_DISK} || {{ echo 'the head lacks its disk' >&2; exit 1; }}"
)
PRUNE = (
    f"find {EVIDENCE} -type f -printf '%T@ %s %p\\n' | sort -rn "
    f"| awk '(total += $2) > {MOST_EVIDENCE_BYTES} {{ print $3 }}' | xargs -r rm"
)


@dataclass(frozen=True)
class Report:
    """What the loop is doing. It is posted every tick, also during a long step."""

    mode: str
    state: str  # the orders that it has last read
    doing: str
    since: float  # when that began
    waits: Mapping[str, str]  # why, by subject
    for_a_person: Sequence[str]  # the subjects that only a person can move on


@dataclass(frozen=True)
class Board:
    orders: Orders
    report: Report | None = None
    age: float = 0  # of the report, in seconds
    log: Sequence[Entry] = ()


@dataclass(frozen=True)
class Read(Request[Board]):
    files: Sequence[str]

    @property
    def script(self) -> str:
        return f"""\
{_ON_ITS_DISK}
echo {_MARK} $(($(date +%s) - $(stat -c %Y {FOLDER}/{REPORT} 2>/dev/null || echo 0)))
for name in {" ".join(self.files)}; do
  [ ! -e {FOLDER}/$name ] || echo "$name:$(head -c {_MOST_BYTES} {FOLDER}/$name | base64 -w0)"
done
"""

    def parse(self, output: bytes) -> Board:
        age, *words = output.partition(_MARK.encode())[2].decode().split()
        files = {name: base64.b64decode(text) for name, text in (it.split(":") for it in words)}
        return Board(
            decoded(files[ORDERS], Orders) if ORDERS in files else Orders(),
            decoded(files[REPORT], Report) if REPORT in files else None,
            float(age),
            decoded(files[LOG], list[Entry]) if LOG in files else (),
        )


@dataclass(frozen=True)
class Post(Order):
    """Each file appears whole. Evidence holds kernel logs, so only root can read it."""

    files: Mapping[str, bytes] = field(repr=False)
    seconds = 300
    script = f"""\
{_ON_ITS_DISK}
set -e
install -d -m 755 {FOLDER}
cd {FOLDER}
install -d -m 700 {EVIDENCE}
draft=$(mktemp -d .draft.XXXXXX)
trap 'rm -rf "$draft"' EXIT
tar -xm --no-same-owner -C "$draft"
(cd "$draft" && find . -type f -exec mv {{}} ../{{}} ';')
{PRUNE}
"""

    @property
    def stdin(self) -> bytes:
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for name, content in self.files.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        return buffer.getvalue()


class FetchEvidence(Request[dict[str, bytes]]):
    script = f"cd {FOLDER}/{EVIDENCE} 2>/dev/null || exit 0; echo {_MARK}; tar -c ."
    as_root = True
    seconds = 1800

    def parse(self, output: bytes) -> dict[str, bytes]:
        if not (packed := output.partition(f"{_MARK}\n".encode())[2]):
            return {}
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            files = ((each, archive.extractfile(each)) for each in archive if each.isfile())
            return {each.name.rpartition("/")[2]: file.read() for each, file in files if file}


def encoded(content: object) -> bytes:
    return msgspec.json.encode({"format": FORMAT, "content": content})


def decoded(stored: bytes, kind: type[_Content]) -> _Content:
    """Raises ValueError if it is damaged, or from a later release."""
    try:
        match msgspec.json.decode(stored):
            case {"format": number, "content": content} if number == FORMAT:
                return msgspec.convert(content, kind)
    except msgspec.MsgspecError as error:
        raise ValueError(str(error)) from None
    raise ValueError(f"it is not in format {FORMAT}")
