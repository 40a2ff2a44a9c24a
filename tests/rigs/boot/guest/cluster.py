"""The scenarios of a head and a node that boot side by side. They meet in the shared home."""

import fcntl
import json
import re
from pathlib import Path

from tools import STATE, agent_digests, is_from_this_boot, report, sh, state, unit, until

HEAD, NODE = "10.42.0.4", "10.42.0.10"
SSH = "ssh -i /rig/key -o StrictHostKeyChecking=no -o LogLevel=error -o BatchMode=yes"
JOB = "echo $(hostname -i) $(id -u) $(ulimit -l) $CUDA_VISIBLE_DEVICES $NCCL_TOPO_FILE"


def problems():
    findings = state("setup").get("findings", []) if is_from_this_boot("setup") else []
    return {each["id"]: each["message"] for each in findings if each["status"] != "pass"}


def home_share():
    return json.loads(Path("/etc/ndforge/site.json").read_text())["shares"][0]["source"].split(":")


def provide_the_surroundings():
    """The private DNS zone, and the mirror of Microsoft's packages."""
    sh(f"echo {HEAD} {home_share()[0]} >> /etc/hosts")
    sh("systemd-run python3 -m http.server --bind 127.0.0.1 --directory /rig/mirror 8000")


def await_the_extension():
    # Not by systemctl, which loses its connection when the setup reloads systemd.
    until(lambda: not Path("/sys/fs/cgroup/system.slice/rig-extension.service").exists())
    report("extension", Path("/run/extension.log").read_text())
    report("agent", agent_digests())
    report("problems", problems())
    report("cloud-init", json.loads(Path("/run/cloud-init/result.json").read_text())["v1"])
    report("cycles", sh("journalctl -b -o cat | grep 'ordering cycle'", check=False))
    report("apt timer", unit("apt-daily.timer", "LoadState"))
    report("packages", sh("dpkg-query --show --showformat '${Version}\\n' 'slurm-smd*'").split())
    report("ids", sh("id -u slurm; id -u azureuser; id -u ada").split())
    report("home", sh("findmnt -nr -o FSTYPE,OPTIONS /home"))


def as_ada(command):
    return sh(f"{SSH} ada@{HEAD} '{command}'")


def node_is(wanted):
    return sh("sinfo --noheader --format %T", check=False) == wanted


def has_been_said(word):
    """NFS remembers for up to a minute that a file is absent, but a listing asks the server."""
    return any(file.name == word for file in Path("/home/ada").iterdir())


def run_a_job(name):
    Path("/home/ada/job").write_text(f"#!/bin/bash\nsrun bash -c '{JOB}'\n")
    as_ada(f"ulimit -l 64; sbatch --wait --mem 0 --gpus h100:2 -c 1 -o {name}.log job")
    report(name, as_ada(f"cat {name}.log"))


def change_slurms_settings():
    """While a job runs: first a setting that only the controller can refuse, then a good one."""
    job = as_ada('sbatch --parsable --mem 0 -c 1 --wrap "srun sleep 3600"')
    until(lambda: f"{job}.0" in sh("squeue --steps"))
    sh("echo SlurmdTimeout=777 >>/etc/slurm/slurm.conf")
    for name in ("refused", "taken"):
        answer = sh(f"bash /rig/sync.sh </rig/{name}.bundle 2>&1; echo exit $?")
        settings = dict(re.findall(r"(?m)^(\w+) *= (.*)", sh("scontrol show config")))
        report(name, [answer, *map(settings.get, ("KillWait", "SlurmdTimeout", "SchedulerType"))])
    on_the_node = f"{SSH} azureuser@{NODE} cat /run/slurm/conf/ndforge.conf"
    until(lambda: "KillWait=61" in sh(on_the_node, check=False))
    report("job after the syncs", sh(f"squeue --noheader --jobs {job} --Format State,RestartCnt"))
    sh(f"scancel {job}")
    until(lambda: node_is("idle"))


def head():
    export = home_share()[1]
    sh(f"install -d -m 777 {export}; echo '{export} *(rw,no_root_squash)' > /etc/exports")
    sh("mkdir -p /dev/disk/azure/scsi1")
    sh("ln -s /dev/disk/by-id/virtio-local0 /dev/disk/azure/scsi1/lun0")
    sh("chmod 600 /rig/key; systemctl start nfs-server ssh")
    provide_the_surroundings()
    await_the_extension()
    report("admin", sh(f"{SSH} azureuser@{HEAD} 'stat -f -c %T ~; stat -c %U:%a ~ /home'").split())
    report("sudo", as_ada("sudo -n id -u"))

    until(lambda: node_is("idle"))
    run_a_job("first-job")
    change_slurms_settings()

    # All that a rebuilt head has of the old one is the disk.
    held = as_ada("sbatch --parsable --hold --mem 0 job")
    sh("systemctl stop slurmctld; umount /var/lib/ndforge-controller; rm /run/ndforge/slurm.env")
    report("left on the OS disk", sh("ls -A /var/lib/ndforge-controller"))
    sh("systemctl restart ndforge-setup")
    report("queue is kept", held == sh("squeue --noheader --format %A"))

    Path("/home/ada/reboot").touch()
    until(lambda: Path("/home/ada/back").exists() and node_is("idle"))
    run_a_job("second-job")
    Path("/home/ada/done").touch()
    until(Path("/home/ada/gone").exists)


def node():
    provide_the_surroundings()
    until(lambda: problems() and is_from_this_boot("verdict"))
    report("before the extension", [problems(), state("verdict")["status"]])
    report("login note", sh("/etc/update-motd.d/99-ndforge"))
    with Path("/var/lib/apt/lists/lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        sh("systemd-run --unit rig-extension sh -c 'sh /rig/extension.sh >/run/extension.log 2>&1'")
        until(lambda: "trying again: apt-get" in sh("journalctl -o cat -u ndforge-setup"))
    await_the_extension()
    sh("systemctl start ssh")
    sync()
    until(lambda: has_been_said("reboot"))


def sync():
    units = ("ndforge-setup", "ndforge-watch", "ndforge-health", "slurmd", "munge")
    before = {name: unit(name, "InvocationID") for name in units}
    sh("bash /rig/sync.sh </rig/node.bundle")
    report("restarted by the sync", [n for n in units if unit(n, "InvocationID") != before[n]])
    settings = json.loads(Path("/etc/ndforge/settings.json").read_text())
    report("link downs", settings["gate"]["max_link_downs"])
    report("agent after the sync", agent_digests())
    report("sync is unfinished", (STATE / "sync-unfinished").exists())


def node_again():
    """There is no mirror now, and no extension."""
    until(lambda: sh("systemctl is-active ndforge-setup", check=False) == "active")
    report("problems", problems())
    order = sh("journalctl -b -o cat _PID=1")
    report("slurmd starts", len(re.findall("Started slurmd", order)))
    Path("/home/ada/back").touch()
    until(lambda: has_been_said("done"))
    Path("/home/ada/gone").touch()
