"""How soon a job trains again after a fatal finding, how well hangs are told, and what is kept."""

import sys
import time
from pathlib import Path

import measure
from simulated_years import DAYS, NODES, kept

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from node import traces
from rigs.cluster import rig

TRACES = 1000
SEED, FOUR_HOURS = 1, 4 * 3600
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


def simulate(spares: int) -> tuple[float, float]:
    """In percent, with the loop and at the bound."""
    variants = {
        "instant detection and repair": {"is_ideal": True},
        "the repair loop": {},
        "a person who answers a drain in 4 h": {"answer_seconds": FOUR_HOURS},
        "and a hang in 4 h too": {"answer_seconds": FOUR_HOURS, "hang_seconds": FOUR_HOURS},
    }
    print(f"Training that is kept, in a simulation of {NODES} + {spares} nodes for {DAYS} days:")
    shares = [100 * kept(SEED, spares, **how) for how in variants.values()]
    for words, share in zip(variants, shares, strict=True):
        print(f"  {share:.2f}%  {words}")
    return shares[1], shares[0]


def main() -> int:
    stock = seconds_to_recover(
        "AuthInfo=cred_expire=120", "SchedulerParameters=nohold_on_prolog_fail"
    )
    ours = seconds_to_recover()
    print(f"Slurm {rig.slurm_version()}: {ours:.0f} s, and {stock:.0f} s with its stock settings")
    false_alarms, minutes = zip(*map(traces.trial, range(TRACES)), strict=True)
    simulate(spares=0)
    share, bound = simulate(spares=1)
    return measure.report(
        [
            measure.Target(
                "fatal finding to training, against stock", ours / stock, "at most", 0.25
            ),
            measure.Target(f"false hangs in {TRACES} traces", sum(false_alarms), "at most", 0, ""),
            measure.Target("slowest hang to be found", max(minutes), "at most", 10, " min"),
            measure.Target("simulated training that is kept", share, "at least", 97, "%"),
            measure.Target("below the bound", bound - share, "at most", 1, " points"),
        ]
    )


if __name__ == "__main__":
    measure.finish(main)
