"""What happens inside the guest. It acts and reports what it saw; the tests judge."""

import json
import re
import sys
import time
import traceback
from email.utils import formatdate
from http.client import HTTPConnection
from pathlib import Path

sys.path.insert(0, "/rig")
import cluster
from tools import agent_digests, is_from_this_boot, lines, report, sh, state, unit, until

HOOK_LOG = Path("/root/hook.log")
NOTIFY_LOG = Path("/root/notify.log")
GPU_QUERY = Path("/rig/outputs/nvidia-smi -q -x")
APPROVALS = Path("/run/rig-approvals")


def health():
    connection = HTTPConnection("127.0.0.1", 8787)
    try:
        connection.request("GET", "/health")
        return json.load(connection.getresponse())["ApplicationHealthState"]
    except ConnectionRefusedError:
        return None
    finally:
        connection.close()


def run_gate():
    # Starting a unit that is running would only join a run that saw the old state.
    until(lambda: unit("ndforge-gate", "ActiveState") != "activating")
    sh("systemctl start ndforge-gate")
    return verdict()


def verdict():
    until(health)
    return {"health": health(), "findings": state("verdict")["findings"]}


def try_writing(path):
    """As root. The answer is empty if it worked."""
    return sh(f"touch {path}", check=False)


def scratch():
    return {
        "mount": sh("findmnt -nr -o SOURCE,FSTYPE /scratch", check=False),
        "members": len(list(Path("/sys/block").glob("md*/slaves/nvme*"))),
        "files": {file.name: file.read_text() for file in Path("/scratch").iterdir()},
        "mode": sh("stat -c %a /scratch"),
        "log": sh("journalctl -b -o cat -u ndforge-nvme"),
    }


def announce(*events):
    draft = Path("/run/rig-events.draft")
    draft.write_text(json.dumps(events))
    draft.replace("/run/rig-events.json")
    until(lambda: len(state("events")["events"]) == len(events))


def event(event_id, kind, seconds_ahead):
    return {
        "EventId": event_id,
        "EventType": kind,
        "EventStatus": "Scheduled",
        "Resources": ["gpu_0"],
        "NotBefore": formatdate(time.time() + seconds_ahead, usegmt=True),
    }


def finish_booting():
    until(lambda: is_from_this_boot("verdict") and is_from_this_boot("events"))
    report("cloud-init", json.loads(Path("/run/cloud-init/result.json").read_text())["v1"])
    failed = sh("systemctl --failed --plain --no-legend")
    report("failed units", [line.split()[0] for line in failed.splitlines()])
    report("cycles", sh("journalctl -b -o cat | grep 'ordering cycle'", check=False))
    report("scratch", scratch())
    report("gate at boot", verdict())


def first_boot():
    report("write before the agent", lines(Path("/root/early.log")))
    report("nice", unit("ndforge-gate", "Nice"))
    order = sh("journalctl -b -o cat _PID=1")
    report("order", re.findall(r"(Finished sku-customizations|Starting ndforge-gate)", order))
    Path("/scratch/kept").write_text("through a reboot")

    healthy = GPU_QUERY.read_text()
    GPU_QUERY.write_text(healthy.replace("<dram_uncorrectable>0", "<dram_uncorrectable>2", 1))
    report("gate with a bad GPU", run_gate())
    GPU_QUERY.write_text(healthy)
    report("gate after the repair", run_gate())
    report("news of the gate", lines(NOTIFY_LOG))

    NOTIFY_LOG.write_text("")
    soon, distant = event("SOON", "Reboot", 600), event("DISTANT", "Redeploy", 86_400)
    announce(soon)
    until(lambda: state("hooks")["hooks"]["soon"] == "approved")
    sh("systemctl restart ndforge-watch")
    announce(soon, distant)
    until(lambda: len(state("drain")["causes"]) == 2 and "drain DISTANT" in lines(NOTIFY_LOG))
    report("gate with an event", run_gate())
    report("drain", state("drain"))
    report("hook runs", lines(HOOK_LOG))
    report("approvals", lines(APPROVALS))
    report("news of events", lines(NOTIFY_LOG))


def reboot():
    until(lambda: "resume SOON" in lines(NOTIFY_LOG))
    report("drain", state("drain"))
    report("hook runs", lines(HOOK_LOG))

    report("snapshot", sh("ndforge-node snapshot 2>&1; echo exit $?"))

    sh("umount /scratch")
    report("write while unmounted", try_writing("/scratch/spill"))
    report("gate while unmounted", run_gate())
    sh("udevadm settle && mdadm --stop --scan && systemctl restart ndforge-nvme")
    report("reassembled", scratch())

    sh("mkdir -p /data/results")
    report("path in use", sh("ndforge-node nvme --path /data --state-dir /tmp", check=False))
    report("write below a path in use", try_writing("/data/results/spill"))
    report("path in use again", sh("ndforge-node nvme --path /data --state-dir /tmp", check=False))


def redeploy():
    report("write", try_writing("/scratch/new"))


def failing_mkfs():
    report("write", try_writing("/scratch/spill"))
    sh("sh /rig/extension.sh")
    report("agent", agent_digests())
    report("stage", sh("ndforge-node stage /etc/ndforge /scratch/data; echo exit $?"))
    sh("rm /usr/local/sbin/mkfs.xfs && systemctl restart ndforge-nvme")
    report("repaired", scratch())

    sh("umount /scratch && udevadm settle && mdadm --stop --scan")
    for switch in Path("/sys/class/nvme").glob("*/delete_controller"):
        switch.write_text("1")
    report("no disks", sh("ndforge-node nvme --path /fresh; echo exit $?"))
    report("write with no disks", try_writing("/fresh/spill"))


def repair_loop():
    """Azure is a closed port on loopback here, to which no token is sent."""
    folder = Path("/etc/systemd/system/ndforge-repair.service.d")
    folder.mkdir()
    (folder / "rig.conf").write_text(
        "[Service]\nEnvironment=NDFORGE_ARM_ENDPOINT=http://127.0.0.1:9\n"
    )
    sh("systemctl start ssh; sh /rig/extension.sh")
    until(lambda: lines(NOTIFY_LOG))
    report("told", lines(NOTIFY_LOG))
    report(
        "service", [unit("ndforge-repair", f) for f in ("SubState", "UnitFileState", "NRestarts")]
    )
    report("sshd", [unit("ssh", field) for field in ("ActiveState", "LoadState")])
    private = "/etc/ndforge-repair.json /var/lib/ndforge-repair/key"
    report("modes", sh(f"stat -c %a {private}").split())
    report("key", sh("ssh-keygen -yf /var/lib/ndforge-repair/key"))


def main():
    chosen = re.search(r"rig\.scenario=(\w+)", Path("/proc/cmdline").read_text())
    if not chosen:
        raise SystemExit("this runs only inside the test guest")
    scenarios = {each.__name__: each for each in (first_boot, reboot, redeploy, failing_mkfs)}
    try:
        if chosen[1] in scenarios:
            finish_booting()
            scenarios[chosen[1]]()
        elif chosen[1] == "repair_loop":
            repair_loop()
        else:
            getattr(cluster, chosen[1])()
        report("finished", True)
    except Exception:
        traceback.print_exc()
    print(sh("journalctl -b -o short-monotonic -u 'ndforge-*' -u 'rig-*' -u 'slurm*'"), flush=True)
    if chosen[1] in ("head", "node_again"):
        # At once: an orderly end would wait for an NFS server that is going too.
        Path("/proc/sysrq-trigger").write_text("o")


main()
