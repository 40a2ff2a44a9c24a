"""Whether a last checkpoint reaches storage before Azure takes the node away."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from ndforge import words
from ndforge.catalogue.units import GB
from ndforge.plan.rounding import at_least, at_most
from ndforge_node.findings import Finding, Status

# The least notice of each Scheduled Event. A Terminate's is the scale set's own setting.
NOTICES = {
    "30s": (30, ("Preempt",)),
    "10min": (600, ("Redeploy",)),
    "15min": (900, ("Reboot", "Freeze")),
}


@dataclass(frozen=True, kw_only=True)
class Notice:
    notice_seconds: int
    events: tuple[str, ...]
    fits: bool
    fits_behind_upload: bool
    largest_bytes: int


@dataclass(frozen=True, kw_only=True)
class Transfer:
    """A checkpoint's way to storage: saved to local disks, then uploaded. Rates are bytes/s."""

    size: int
    nodes: int
    save_rate: Fraction
    measured_save: Fraction | None
    upload_rate: Fraction
    store_rate: Fraction

    @property
    def save(self) -> Fraction:
        return self.measured_save or self.size / (self.nodes * self.save_rate)

    @property
    def rate(self) -> Fraction:
        return min(self.nodes * self.upload_rate, self.store_rate)

    @property
    def upload(self) -> Fraction:
        return self.size / self.rate

    def largest(self, seconds: int) -> int:
        """A measured save is not known to shrink with the checkpoint."""
        if self.measured_save:
            return max(0, math.floor((seconds - self.save) * self.rate))
        return math.floor(self.size * seconds / (self.save + self.upload))

    def rates_for(self, seconds: Fraction) -> str:
        """What has to be faster for the upload to take `seconds`."""
        total = self.size / seconds
        needs = []
        if total > self.nodes * self.upload_rate:
            needs.append(f"{at_least(total / self.nodes / GB)} GB/s from each node")
        if total > self.store_rate:
            needs.append(f"{at_least(total * 8 / GB)} Gb/s into storage")
        return " and ".join(needs)


def judge(transfer: Transfer) -> Iterator[tuple[Notice, Finding]]:
    taken = transfer.save + transfer.upload
    # A node uploads one checkpoint at a time, and one may have just begun.
    queued = max(transfer.save, transfer.upload) + transfer.upload
    for name, (seconds, events) in NOTICES.items():
        notice = Notice(
            notice_seconds=seconds,
            events=events,
            fits=taken <= seconds,
            fits_behind_upload=queued <= seconds,
            largest_bytes=transfer.largest(seconds),
        )
        status, fix = Status.PASS, ""
        if notice.fits_behind_upload:
            message = f"fits, with ~{words.duration(seconds - taken)} to spare"
        elif notice.fits:
            message = "fits, but not behind an earlier upload"
        else:
            status, fix = Status.WARN, _fix(transfer, notice)
            message = f"~{words.duration(taken - seconds)} too slow"
        subject = f"{words.duration(seconds)} ({', '.join(events)})"
        yield notice, Finding(f"checkpoint-notice-{name}", status, subject, message, fix)


def _fix(transfer: Transfer, notice: Notice) -> str:
    seconds, ways = notice.notice_seconds, []
    if notice.largest_bytes:
        ways.append(f"save at most {at_most(Fraction(notice.largest_bytes, GB))} GB")
    if transfer.save < seconds:
        ways.append(f"upload at {transfer.rates_for(seconds - transfer.save)}")
    else:
        half = Fraction(seconds, 2)
        if transfer.upload <= half:
            ways.append(f"save in {at_most(seconds - transfer.upload)} s")
        else:
            ways.append(f"save in {at_most(half)} s and upload at {transfer.rates_for(half)}")
    return ",\nor ".join(ways)
