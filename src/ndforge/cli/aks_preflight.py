"""`ndforge preflight -s STACK`, where the stack is on AKS."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

from ndforge import catalogue
from ndforge.aks import preflight
from ndforge.arm.client import ArmClient
from ndforge.arm.errors import ArmError
from ndforge.changes.aks_guard import Situation, judge_changes, judge_subscription
from ndforge.cli.terminal import table, wants_colour
from ndforge.naming import Names
from ndforge.preflight.facts import RegionFacts
from ndforge.preflight.gather import Question
from ndforge.preflight.judge import unread
from ndforge.preflight.plan import CapacityPlan
from ndforge.spec.aks import AksSpec
from ndforge_node.findings import Finding, Status, render_json, render_text


@dataclass(frozen=True)
class _PoolRow:
    key: str | None  # None for an old pool, which the stack no longer lists
    name: str
    size: str
    partitioning: str
    nodes: int
    held: int | None

    @property
    def usd_per_hour(self) -> float | None:
        known = catalogue.find(self.size)
        return round(known.usd_per_hour * self.nodes, 2) if known and known.usd_per_hour else None


class AksReport:
    def __init__(self, now: Situation, findings: list[Finding]) -> None:
        self.findings = [*findings, *preflight.judge_spec(now.spec)]
        self._pools = [
            _PoolRow(pool.key, pool.name, pool.size, pool.partitioning, pool.nodes, now.held(pool))
            for pool in now.spec.gpu_pools
        ] + [
            _PoolRow(None, old.name, old.size, old.partitioning, old.nodes, old.nodes)
            for old in now.old
        ]

    @classmethod
    def online(cls, spec: AksSpec, azure: ArmClient) -> "AksReport":
        now = Situation(spec, Names(str(spec.name)))
        cluster = Question(azure, lambda: azure.read(now.cluster_id)).answer()
        if isinstance(cluster, ArmError):
            own = [unread("what the cluster holds already", cluster)]
        else:
            now = replace(now, cluster=cluster)
            own = [*judge_subscription(now, azure.subscription()), *judge_changes(now)]
        now, carriers = preflight.choose_carriers(now, azure)
        return cls(now, [*preflight.judge_azure(now, azure), *carriers, *own])

    @classmethod
    def offline(cls, spec: AksSpec, read: Callable[[CapacityPlan], RegionFacts]) -> "AksReport":
        now = Situation(spec, Names(str(spec.name)))
        subject = "what is running, the features and the subnets"
        rest = Finding("not-checked", Status.WARN, subject, "not checked offline", "`up` checks it")
        return cls(now, [*preflight.judge_region(now, read(preflight.plan_for(now))), rest])

    def as_json(self) -> str:
        return render_json(
            self.findings, pools=[asdict(p) | {"usd_per_hour": p.usd_per_hour} for p in self._pools]
        )

    def as_text(self) -> str:
        rows: list[tuple[object, ...]] = [
            ("POOL", "NAME", "SIZE", "GPUS", "NODES", "HELD", "USD/HOUR")
        ]
        for pool in self._pools:
            price = "unknown" if pool.usd_per_hour is None else f"{pool.usd_per_hour:,.2f}"
            held = "new" if pool.held is None else pool.held
            key = pool.key or "(old)"
            rows.append((key, pool.name, pool.size, pool.partitioning, pool.nodes, held, price))
        return (
            f"{render_text(self.findings, colour=wants_colour())}\n\n{table(rows)}\n\n"
            f"Prices are list prices of {catalogue.PRICES_AS_OF}. Quota is not capacity: Azure may "
            "still have no free hardware when you deploy."
        )
