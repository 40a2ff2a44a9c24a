"""Take a decision's step on the real cluster, with what the operator's commands use."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ndforge.arm.errors import THROTTLED, ArmError
from ndforge.arm.machines import Node
from ndforge.control import holds
from ndforge.control.autorepair.bookkeeping import News, Outcome
from ndforge.control.autorepair.history import Step
from ndforge.control.autorepair.limits import Limits
from ndforge.control.autorepair.observation import LENT, STEP_HOLDS
from ndforge.control.autorepair.policy import Decision
from ndforge.control.autorepair.view import Condition
from ndforge.control.cluster import Cluster
from ndforge.control.fabric.judges import NO_MARK
from ndforge.control.fabric.neighbours import against_neighbours
from ndforge.control.ports import Order
from ndforge.control.repairs import evidence, readmission, repair
from ndforge.control.repairs.readmission import FAILED, UNTESTED
from ndforge.control.sizing import capacity, replace
from ndforge.errors import NdforgeError
from ndforge.words import listed
from ndforge_node.findings import Finding, Status

# With these answers Azure has not begun, so the same step may be tried again.
_NOT_BEGUN = ("AuthorizationFailed", "LinkedAuthorizationFailed", "ScopeLocked", THROTTLED)


class RunGate(Order):
    script = "systemctl start ndforge-gate.service"
    seconds = 600


@dataclass(frozen=True)
class Steps:
    cluster: Cluster
    limits: Limits
    report_host: Callable[[Node], str]  # prepares a Guest Health Report, and says how that went

    def take(self, decision: Decision) -> Outcome:
        wanted = {node.vm_id for node in decision.nodes}
        nodes = [node for node in self.cluster.inventory.nodes if node.vm_id in wanted]
        try:
            return self._take(decision, nodes)
        except ArmError as error:
            return Outcome(error.cause, was_refused=error.code in _NOT_BEGUN)
        except NdforgeError as error:
            # A job has come, or the head has gone. Past the call to Azure, steps raise neither.
            return Outcome(error.cause, was_refused=decision.step is not Step.REPLACE)

    def _take(self, decision: Decision, nodes: Sequence[Node]) -> Outcome:
        cluster, step = self.cluster, decision.step
        match step:
            case Step.TEST:
                holds.hold(cluster, nodes, UNTESTED)
                evidence.save_and_announce(cluster, nodes)
                cluster.ask_each(nodes, RunGate())
                return Outcome(news=_failures(readmission.readmit(cluster, nodes, ())))
            case Step.REBOOT | Step.REDEPLOY:
                news = self._reports(nodes) if step is Step.REDEPLOY else []
                holds.hold(cluster, nodes, step)
                repair.begin(cluster, repair.REPAIRS[step], nodes, "refuse")
                return self._finish(nodes, news)
            case Step.START:
                holds.hold(cluster, nodes, step)
                cluster.azure.start(nodes)
                return self._finish(nodes)
            case Step.FINISH:
                capacity.await_changes(cluster, nodes)
                return self._finish([node for node in cluster.current(nodes) if node.bills])
            case Step.REPLACE:
                return self._replace(decision.nodes[0].name, nodes)
            case Step.HAND_OVER:
                holds.hold(cluster, nodes, FAILED)
                return Outcome(news=self._reports(nodes))
            case Step.PAIR:
                lent = {each.vm_id for each in decision.nodes if each.condition is Condition.LENT}
                return self._pair(nodes, [node for node in nodes if node.vm_id in lent])
            case Step.BORROW:
                holds.hold(cluster, nodes, LENT, overwrite=False)
            case Step.GIVE_BACK:
                holds.release(cluster, nodes, LENT)
            case Step.CHECK:
                return self._check(nodes)
        return Outcome()

    def _finish(self, nodes: Sequence[Node], news: Sequence[News] = ()) -> Outcome:
        """Azure has acted by now, so nothing that goes wrong here may count as a refusal."""
        try:
            self.cluster.refresh()
            findings = readmission.readmit(self.cluster, nodes, STEP_HOLDS) if nodes else []
        except NdforgeError as error:
            return Outcome(error.cause, news=news)
        return Outcome(news=[*news, *_failures(findings)])

    def _pair(self, nodes: Sequence[Node], lent: Sequence[Node]) -> Outcome:
        findings = readmission.readmit(self.cluster, nodes, [LENT, replace.NEW])
        # A neighbour was healthy, and stays so unless the test has blamed it.
        holds.release(self.cluster, lent, UNTESTED)
        names = {node.name for node in nodes if node not in lent}
        open_ = (f for f in findings if f.status is Status.UNKNOWN and f.subject in names)
        return Outcome(next((f.message for f in open_), ""), news=_failures(findings))

    def _replace(self, name: str, old: Sequence[Node]) -> Outcome:
        cluster = self.cluster
        holds.hold(cluster, old, FAILED)  # or a failed attempt would hand it back to its gate

        def run(keep: replace.Keep = None) -> list[Finding]:
            names = [node.name for node in old] or [name]
            options = replace.ReplaceOptions(names, preflight="off", keep=keep)
            return replace.replace(cluster, options, lambda plan: None)

        try:
            findings = run()
        except capacity.NoRoomError as error:
            return Outcome(error.cause, was_refused=True)
        if short := next((each for each in findings if each.id == "allocation"), None):
            return Outcome(short.message, was_refused=True)
        is_bad = any(each.status is Status.FAIL for each in findings)
        cluster.refresh()
        if cluster.unfinished(replace.OPERATION):
            # While a job fills the cluster no neighbour is idle, and both would bill for days.
            is_bad = not _passed_alone(findings)
            findings += run("old" if is_bad else "new")
        news = _failures(findings)
        if is_bad:
            problem = "the new node did not pass, and was given back"
            return Outcome(problem, bad_new_nodes=1, news=news)
        added = {each.subject for each in findings if each.id == "node-added"}
        new = {node.vm_id: node.name for node in cluster.inventory.nodes if node.name in added}
        return Outcome(new_nodes=new, news=news)

    def _check(self, nodes: Sequence[Node]) -> Outcome:
        findings = against_neighbours(self.cluster, nodes, gives_way=True)
        names = {each.subject for each in findings if each.status is Status.FAIL}
        failed = [node for node in nodes if node.name in names]
        news = _failures(findings)
        if len(failed) > self.limits.at_once(len(self.cluster.inventory.nodes)):
            stay = "so many have one cause, so they stay in service; run `ndforge verify`"
            return Outcome(news=[*news, (listed(failed), stay)])
        holds.hold(self.cluster, failed, FAILED, overwrite=False)
        return Outcome(news=news)

    def _reports(self, nodes: Sequence[Node]) -> list[News]:
        news = []
        for node in nodes:
            with contextlib.suppress(NdforgeError):  # as for a node that never named its host
                news.append((node.name, self.report_host(node)))
        return news


def _failures(findings: Sequence[Finding]) -> list[News]:
    return [(f.subject, f"it fails: {f.message}") for f in findings if f.status is Status.FAIL]


def _passed_alone(findings: Sequence[Finding]) -> bool:
    passed = {each.id for each in findings if each.status in (Status.PASS, Status.WARN)}
    return "node-gate" in passed and not passed.isdisjoint(("nccl-bandwidth", NO_MARK))
