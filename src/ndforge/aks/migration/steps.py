"""Check, ask, cordon and drain. The cluster holds all the state, so a rerun resumes."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from ndforge.aks.migration import checks
from ndforge.aks.migration.kubectl import Kubectl, KubectlError, NoAnswerError, Refusal
from ndforge.aks.migration.survey import KINDS, LiveNode, LivePod, Survey, read_live_node, read_pods
from ndforge.aks.workloads.fields import Fields
from ndforge.errors import InputError
from ndforge.spec.aks_pool import STACK_LABEL, Pool
from ndforge.words import counted, listed
from ndforge_node.findings import Finding, Status

NEXT_STEP = (
    "to give the old nodes back, run `up` with `ndforge:allowRebuild: true`; then remove that"
)

_POLL_SECONDS = 2.0
_EVICTION_SECONDS = (10.0, 30.0)  # the least and the most that one request may take
_PATCH_ATTEMPTS = 5
_BLOCKED_BY_BUDGET = (Refusal.TOO_MANY_REQUESTS, Refusal.SEVERAL_BUDGETS)
_CHANGED_OR_GONE = (Refusal.CONFLICT, Refusal.NOT_FOUND)


@dataclass(frozen=True)
class Report:
    findings: list[Finding]
    nodes: list[dict[str, object]]  # the old ones


@dataclass(frozen=True, kw_only=True)
class Migration:
    kubectl: Kubectl
    stack: str  # as in the nodes' label
    pools: Sequence[Pool]
    agree: Callable[[list[str]], None]  # shows a plan, and raises unless the user wants it
    say: Callable[[str], None]

    def run(self, timeout: float) -> Report:
        survey = self._survey()
        if not survey.ours:
            raise InputError(
                f"no node in the context {self.kubectl.context} has {STACK_LABEL}={self.stack}",
                fix="run `az aks get-credentials` for the stack's cluster, or pass --context",
            )
        # Uncordon before any check, as pods can return to a pool only once its nodes are open.
        if findings := list(self._reopen(survey)):
            survey = self._survey()
        if not survey.old:
            nothing = "every node is in a current pool, so there is nothing to move"
            return Report([*findings, Finding("migrate", Status.PASS, self.stack, nothing)], [])
        verdicts = [*checks.check(survey), *checks.unschedulable(survey, survey)]
        if not _failures(verdicts):
            if survey.pods_to_move or any(node.cordon_patch() for node in survey.old):
                self.agree(list(self._plan(survey, verdicts)))
            survey, ending = self._move(survey, time.monotonic() + timeout)
            verdicts += ending
        return Report([*findings, *verdicts], list(_progress(survey)))

    def _nodes(self, *options: str) -> tuple[LiveNode, ...]:
        nodes = self.kubectl.get("nodes", "--show-managed-fields", *options)
        return tuple(map(read_live_node, nodes))

    def _survey(self) -> Survey:
        return Survey(self._nodes(), read_pods(self.kubectl.get(KINDS)), self.stack, self.pools)

    def _reopen(self, survey: Survey) -> Iterator[Finding]:
        if marked := [node for node in survey.current if node.marked]:
            where = f"In {self.kubectl.context}, these nodes are in a current pool again"
            names = listed(node.name for node in marked)
            self.agree([f"{where}: {names}.", "This lifts the cordons that it set, and no other."])
        for node in marked:
            seen = self._patch(node, LiveNode.uncordon_patch)
            if seen and seen.cordoned and (seen.held or not seen.our_cordon):
                message = "its pool is current again, but somebody else wants it cordoned"
                yield Finding("migrate-reopened", Status.WARN, node.name, message)
            elif seen:
                yield Finding("migrate-reopened", Status.PASS, node.name, "it takes pods again")

    def _plan(self, survey: Survey, warnings: Sequence[Finding]) -> Iterator[str]:
        pools = sorted({str(node.pool_name) for node in survey.old})
        pods = counted(len(survey.pods_to_move), "pod")
        yield (
            f"In {self.kubectl.context}, this cordons {counted(len(survey.old))} of the old "
            f"{listed(pools)}, and evicts {pods}, a node at a time."
        )
        for workload in sorted({str(pod.workload or pod.name) for pod in survey.pods_to_move}):
            yield f"  {workload}"
        yield from (f"Mind {each.subject}: {each.message}." for each in warnings)
        yield "Disruption budgets hold, nothing is forced, and no node is given back."

    def _move(self, agreed: Survey, deadline: float) -> tuple[Survey, list[Finding]]:
        """Each node is judged afresh, as pods come and go while another drains."""
        for node in agreed.old:
            self._patch(node, LiveNode.cordon_patch)
        survey = self._survey()
        for node in agreed.old:
            if not (pods := [pod for pod in survey.pods_to_move if pod.node == node.name]):
                continue
            findings = [*checks.unschedulable(survey, agreed), *checks.check(survey)]
            if refusals := _failures(findings):
                return survey, refusals
            self.say(f"Draining {node.name}: {counted(len(pods), 'pod')}")
            left = self._drain(node.name, pods, deadline)
            survey = self._survey()
            if left:
                budgets = self.kubectl.get("poddisruptionbudgets")
                return survey, list(checks.why_drain_timed_out(node.name, left, budgets))
        stuck = _failures(checks.unschedulable(survey, agreed))
        return survey, stuck or [self._final_finding(survey)]

    def _final_finding(self, survey: Survey) -> Finding:
        busy = {pod.node for pod in survey.pods_to_move}
        busy |= {node.name for node in survey.old if not node.cordoned}
        if busy:
            message = f"these took new pods or are open to them: {listed(sorted(busy))}"
            return Finding("migrate", Status.FAIL, self.stack, message, "run this again")
        message = f"{counted(len(survey.old), 'old node')} drained and cordoned"
        return Finding("migrate", Status.PASS, self.stack, message, NEXT_STEP)

    def _drain(self, node: str, pods: Sequence[LivePod], deadline: float) -> Sequence[LivePod]:
        """Returns the pods that are still there at the deadline."""
        uids = {pod.uid for pod in pods}
        while True:
            evicted = False
            for pod in (pod for pod in pods if not pod.leaving):
                evicted |= self._evict(pod, deadline)
                if time.monotonic() >= deadline:
                    break
            present = read_pods(self.kubectl.get("pods", f"--field-selector=spec.nodeName={node}"))
            pods = [pod for pod in present if pod.uid in uids]
            if not pods or (left := deadline - time.monotonic()) <= 0:
                return pods
            if not evicted:
                time.sleep(min(_POLL_SECONDS, left))

    def _evict(self, pod: LivePod, deadline: float) -> bool:
        least, most = _EVICTION_SECONDS
        seconds = min(max(deadline - time.monotonic(), least), most)
        try:
            self.kubectl.evict(pod.name.namespace, pod.name.name, pod.uid, seconds=seconds)
        except NoAnswerError:
            return False  # kubectl keeps asking while a budget is yet to be processed.
        except KubectlError as error:
            if error.refusal not in (*_BLOCKED_BY_BUDGET, *_CHANGED_OR_GONE):
                raise
            return False
        return True

    def _patch(
        self, node: LiveNode, patch_for: Callable[[LiveNode], Fields | None]
    ) -> LiveNode | None:
        """Returns the node as it was just before; None if it is gone."""
        attempts = _PATCH_ATTEMPTS
        while patch := patch_for(node):
            try:
                self.kubectl.patch_node(node.name, patch)
                break
            except KubectlError as error:
                attempts -= 1
                if not (attempts and error.refusal in _CHANGED_OR_GONE):
                    raise
            if not (fresh := self._nodes(f"--field-selector=metadata.name={node.name}")):
                return None
            [node] = fresh
        return node


def _failures(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.status is Status.FAIL]


def _progress(survey: Survey) -> Iterator[dict[str, object]]:
    pods_to_move = survey.pods_to_move
    for node in survey.old:
        pods = [f"{p.name.namespace}/{p.name.name}" for p in pods_to_move if p.node == node.name]
        yield {"name": node.name, "pool": node.pool_name, "cordoned": node.cordoned, "pods": pods}
