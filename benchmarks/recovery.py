"""How soon a job trains again after a fatal finding, and how well hangs are told."""

import sys
import time
from pathlib import Path

import measure

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from node import traces
from rigs.cluster import rig

TRACES = 1000
OFF_THE_BUS = "NVRM: Xid (PCI:0001:00:00): 79, pid=0, GPU has fallen off the bus.\n"


def seconds_to_recover(*by_hand: str) -> float:
    """A job on one node, with the other free. `by_hand` are lines for slurm.conf."""
    with rig.running() as lab:
        lab.head.append("/etc/slurm/slurm.conf", "".join(f"{line}\n" for line in by_hand))
        lab.head.sh("systemctl restart slurmctld")
        lab.heal()
        job = lab.train("plain_trainer.py --steps 99999 --save-every 10", options="--nodes 1")
        lab.await_output(job, "is safe")
        [node] = [each for each in lab.nodes if each.name == lab.job(job, "BatchHost")]
        node.write("/rig/kernel.log", OFF_THE_BUS)
        began = time.monotonic()
        node.run_gate()
        rig.until(lambda: "saved step" in "".join(lab.output(job).split("starting at")[2:]))
        return time.monotonic() - began


def main() -> int:
    stock = seconds_to_recover(
        "AuthInfo=cred_expire=120", "SchedulerParameters=nohold_on_prolog_fail"
    )
    ours = seconds_to_recover()
    print(f"Slurm {rig.slurm_version()}: {ours:.0f} s, and {stock:.0f} s with its stock settings")
    false_alarms, minutes = zip(*map(traces.trial, range(TRACES)), strict=True)
    return measure.report(
        [
            measure.Target(
                "fatal finding to training, against stock", ours / stock, "at most", 0.25
            ),
            measure.Target(f"false hangs in {TRACES} traces", sum(false_alarms), "at most", 0, ""),
            measure.Target("slowest hang to be found", max(minutes), "at most", 10, " min"),
        ]
    )


if __name__ == "__main__":
    measure.finish(main)
