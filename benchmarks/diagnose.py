"""Judge a 100 MB kernel log, beside `grep -c Xid`.

The log is synthetic: a busy container host's kern.log, with applications' Xids throughout, a
reboot, and one Xid 79 near the end that a right answer must find.
"""

import json
import os
import random
import sys
import tempfile
from pathlib import Path

from measure import NDFORGE, Contender, Target, finish, parser, race, report

LOG_BYTES = 100_000_000
# Each with its weight. {h} is a hexadecimal number and {n} a decimal one.
LINES = {
    "[UFW BLOCK] IN=eth0 OUT= MAC=00:0d:3a:{h} SRC=10.0.4.7 DST=10.0.0.5 LEN=60 TOS=0x00 "
    "PREC=0x00 TTL=64 ID={n} DF PROTO=TCP SPT={n} DPT=22 WINDOW=64240 RES=0x00 SYN URGP=0": 200,
    'audit: type=1400 audit(1766000000.{n}:{n}): apparmor="DENIED" operation="ptrace" '
    'profile="cri-containerd.apparmor.d" pid={n} comm="python3" requested_mask="read"': 200,
    "docker0: port 1(veth{h}) entered forwarding state": 150,
    "device veth{h} left promiscuous mode": 100,
    "IPv6: ADDRCONF(NETDEV_CHANGE): veth{h}: link becomes ready": 100,
    "nvidia-nvswitch2: open (major=510)": 80,
    "mlx5_core 0101:00:00.0: mlx5_cmd_out_err:838:(pid {n}): CREATE_MKEY(0x200) op_mod(0x0) "
    "failed, status bad parameter(0x3), syndrome (0x{h})": 50,
    "EXT4-fs (md0): mounted filesystem with ordered data mode. Quota mode: none.": 30,
    "python3[{n}]: segfault at {h} ip 00007f{h} sp 00007ffc{h} error 4 in libcuda.so.580": 30,
    "RAX: 00000000{h} RBX: ffff9a{h} RCX: 0000000000000000": 30,
    "hv_netvsc {h} eth0: Data path switched to VF: enP{n}s1": 28,
    "NVRM: Xid (PCI:0001:00:00): 13, pid={n}, name=python3, Graphics Exception: ESR 0x{h}": 1,
    "NVRM: Xid (PCI:0002:00:00): 43, pid={n}, name=python3, Ch 00000008": 1,
}
# By the share of the log that comes before each.
EVENTS = {
    0.0: "Linux version 6.8.0-1017-azure (buildd@lcy02) #20-Ubuntu SMP",
    0.5: "Linux version 6.8.0-1017-azure (buildd@lcy02) #20-Ubuntu SMP",
    0.99: "NVRM: Xid (PCI:000b:00:00): 79, pid='<unknown>', GPU has fallen off the bus.",
}
# A failing verdict exits with 1, which is the right answer here.
EXPECT_FAILURE = ("sh", "-c", '"$@"; [ $? = 1 ]', "sh")


def write_log(path: Path) -> int:
    """Returns the number of lines with an Xid."""
    chance = random.Random(0)
    events = dict(EVENTS)
    written = xids = 0
    with path.open("w") as log:
        while written < LOG_BYTES:
            due = [events.pop(share) for share in list(events) if written >= share * LOG_BYTES]
            for line in due + chance.choices(list(LINES), list(LINES.values()), k=1000):
                text = line.format(h=f"{chance.getrandbits(28):07x}", n=chance.getrandbits(16))
                stamp = f"Dec 17 06:{written // 60 % 60:02}:{written % 60:02}"
                written += log.write(f"{stamp} gpu000003 kernel: [{written / 97:13.6f}] {text}\n")
                xids += "Xid" in text
    return xids


def failures(output: str) -> list[str]:
    findings = json.loads(output)["findings"]
    return sorted({each["subject"] for each in findings if each["status"] == "fail"})


def main() -> int:
    runs = parser(__doc__).parse_args().runs
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "kern.log")
        xids = write_log(log)
        command = [*EXPECT_FAILURE, NDFORGE, "diagnose", log, "--json"]
        ours = Contender("ndforge diagnose", [command], failures, ["GPU 000b:00:00.0"], os.environ)
        grep = Contender("grep -c Xid", [["grep", "-c", "Xid", log]], int, xids, os.environ)
        python = Contender(
            "Python, doing nothing", [[sys.executable, "-c", ""]], str, "", os.environ
        )
        costs = race([ours, grep, python], runs)
    return report(
        [
            Target("time, against grep", costs[ours].seconds / costs[grep].seconds, "at most", 10),
            Target("peak RSS", costs[ours].megabytes, "under", 60, " MB"),
        ]
    )


if __name__ == "__main__":
    finish(main)
