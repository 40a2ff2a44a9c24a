"""A simulated fabric: a run is as slow as its slowest node. Run it to count verify's mistakes."""

import itertools
import random
from dataclasses import dataclass, field

from ndforge import catalogue
from ndforge.control.fabric import judges
from ndforge.control.fabric.isolation import Trial
from ndforge.control.fabric.runs import Run
from ndforge.control.fabric.stages import Stage
from ndforge_node.findings import Status

H100 = catalogue.lookup("ND96isr_H100_v5")
GIB = 2**30


def names(count):
    return [f"lab-{n:06}" for n in range(count)]


@dataclass
class Fabric:
    """`network` and `alone` give some nodes a share of the `healthy` GB/s, 370 unless given."""

    network: dict = field(default_factory=dict)
    alone: dict = field(default_factory=dict)
    healthy: dict = field(default_factory=lambda: {Stage.ALONE: 479, Stage.RACKS: 680})
    noise: float = 0  # a standard deviation
    chance: random.Random = field(default_factory=lambda: random.Random(0))
    mishap: object = lambda stage, round_, group: {}  # gives fields of the Run

    def measure(self, stage, round_, groups):
        everyone = [node for group in groups for node in group]
        assert len(everyone) == len(set(everyone)), "a node is in two runs at once"
        return [self._run(stage, round_, group) for group in groups]

    def _run(self, stage, round_, group):
        shares = self.alone if stage is Stage.ALONE else self.network
        speed = self.healthy.get(stage, 370) * min(shares.get(node, 1) for node in group)
        fields = self.mishap(stage, round_, group)
        curve = {} if "error" in fields else {16 * GIB: speed * self.chance.gauss(1, self.noise)}
        return Run(group, round_, **{"curve": curve} | fields)

    def trial(self, nodes, size=H100, baseline=None, racks=None):
        return Trial(size, self.measure, baseline).in_full(nodes, racks)

    def findings(self, nodes, size=H100, baseline=None, racks=None):
        stage_results = self.trial(nodes, size, baseline, racks)
        return [finding for each in stage_results for finding in judges.judge(each, size)]


def named(findings, status=Status.FAIL):
    """The nodes that have a finding of their own with this status."""
    return {f.subject for f in findings if f.status is status and f.subject.startswith("lab-")}


def printed(hosts, gbs, *, gpus=8, log=(), wrong=0):
    """What all_reduce_perf prints. `log` holds each host with a message of NCCL's."""
    ranks = [host for host in hosts for _ in range(gpus)]
    lines = [f"{host}:41:77 [0] NCCL {message}" for host, message in log]
    lines += [
        f"#  Rank {rank:2} Group  0 Pid   4242 on {host} device {rank % gpus:2} [0001:00:00] H100"
        for rank, host in enumerate(ranks)
    ]
    lines.append("#          out-of-place          in-place")
    for size, rate in ((1024, 0.03), (2**26, gbs / 2), (16 * GIB, gbs)):
        result = f"1234.5 {rate / 2:7.2f} {rate:7.2f} {wrong}"
        lines.append(f"{size:12} {size // 4:12}  float  sum  -1  {result}  {result}")
    return "\n".join([*lines, "# Out of bounds values : 0 OK", ""])


def count_mistakes(share_of_nodes, slowest, fastest, seeds):
    slow_nodes = missed = blamed = 0
    for seed, count in itertools.product(range(seeds), range(2, 301)):
        chance, nodes = random.Random(f"{seed} {count}"), names(count)
        slow = chance.sample(nodes, int(count * share_of_nodes))
        shares = {node: chance.uniform(slowest, fastest) for node in slow}
        found = named(Fabric(shares, noise=0.03, chance=chance).findings(nodes))
        slow_nodes += len(slow)
        missed += len(set(slow) - found)
        blamed += len(found - set(slow))
    return f"{slow_nodes} slow nodes, {missed} not named, {blamed} good ones named"


if __name__ == "__main__":
    print("a quarter at 30 to 80%:", count_mistakes(0.25, 0.3, 0.8, seeds=10))
    print("a quarter at 85%:", count_mistakes(0.25, 0.85, 0.85, seeds=1))
    print("40% at half speed:", count_mistakes(0.4, 0.5, 0.5, seeds=1))
    print("49% at half speed:", count_mistakes(0.49, 0.5, 0.5, seeds=1))
