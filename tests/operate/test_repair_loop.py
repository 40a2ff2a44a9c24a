"""The repair loop with its real steps, lock and files, and the commands that steer it."""

import json
import re
import threading
from dataclasses import replace

import pytest

from control.fakes import AWAY, SLURM_IS_DOWN
from ndforge.arm.login import AmbientLogin
from ndforge.control.activity import Processes
from ndforge.control.slurm import ListNodes
from ndforge.machine import repair_vm
from ndforge.naming import Names
from ndforge.operate.fleet import Fleet
from ndforge_node.findings import Action, Status
from ndforge_node.slurm.client import SlurmJob
from operate.deployed import NAME
from operate.looping import ECC, looping

GOOD, BAD, NEW = "lab-dev-000001", "lab-dev-000002", "lab-dev-000004"


@pytest.fixture
def lab(tmp_path):
    with looping(tmp_path) as lab:
        yield lab


def after_a_reboot(guest):
    return guest.boots > 1


def serving(lab):
    return [name for name in lab.names if lab.in_slurm[name].takes_jobs]


def of_the_loop(lab):
    findings = lab.json("status")["findings"]
    return {f["id"]: (f["status"], f["message"]) for f in findings if f["id"].startswith("repair")}


def right_for(call):
    """The action that Azure's role check asks for."""
    namespace, *steps = call.path.rpartition("/providers/")[2].split("/")
    verbs = {"GET": "read", "PUT": "write", "PATCH": "write", "DELETE": "delete", "POST": "action"}
    return "/".join([namespace, *steps[::2], verbs[call.method]])


def test_a_node_that_stays_bad_is_replaced_within_the_loops_rights(lab):
    lab.break_node(BAD)
    lab.run_loop()
    assert lab.actions == ["restart", "redeploy", "add", "delete"]
    assert (serving(lab), lab.tested) == ([GOOD, NEW], [NEW])
    granted = {*repair_vm.RIGHTS_ON_THE_GROUP, *repair_vm.rights_on_the_nodes("replace")}
    assert set(map(right_for, lab.calls)) <= granted


def test_with_reboot_alone_it_can_neither_wipe_nor_delete_and_calls_a_person(tmp_path):
    with looping(tmp_path, autoRepair="reboot") as lab:
        lab.break_node(BAD)
        lab.run_loop()
        granted = {*repair_vm.RIGHTS_ON_THE_GROUP, *repair_vm.rights_on_the_nodes("reboot")}
        assert (lab.actions, set(map(right_for, lab.calls)) <= granted) == (["restart"], True)
        assert not any(re.search("ScaleSets/(write|delete|redeploy)", each) for each in granted)
        assert of_the_loop(lab)["repair-handed-over"][0] == "fail"


def test_a_node_that_passes_its_gate_and_is_slow_never_returns(lab):
    lab.break_node(BAD, after_a_reboot)
    lab.slow.add(BAD)
    lab.up(nodes=3)
    lab.scenario(hardwareFor=3)
    assert "Azure gave fewer than 1 node" in lab.run_loop()
    assert (lab.drain_reason(BAD), len(lab.names)) == ("ndforge hold: failed its test", 3)


def test_while_a_job_fills_the_cluster_the_new_node_waits_and_the_old_one_goes(lab):
    lab.start_job(GOOD)
    lab.set_state(GOOD, "allocated")
    lab.break_node(BAD, finding=replace(ECC, action=Action.REPLACE))
    assert f"{NEW}: it waits for an idle neighbour" in lab.run_loop()
    assert (lab.names, serving(lab)) == ([GOOD, NEW], [GOOD])
    lab.jobs.append(SlurmJob("200", "PENDING", "Resources", "", "ada", "", ""))
    lab.run_loop()
    assert "neighbour" in lab.drain_reason(GOOD)
    del lab.jobs[0]
    lab.run_loop()
    assert serving(lab) == [GOOD, NEW]


def test_bad_new_nodes_are_given_back_and_then_the_breaker_holds_until_a_reset(lab):
    boot = lab.boot

    def boot_badly(name):
        lab.machines[name].gate = (ECC,)
        boot(name)

    lab.boot = boot_badly
    lab.break_node(BAD)
    for _ in range(3):
        lab.run_loop()
    assert (lab.actions.count("add"), lab.names) == (2, [GOOD, BAD])
    assert of_the_loop(lab)["repair-breaker"][0] == "fail"
    lab.boot = boot
    assert lab.ndforge("repair", "reset").code == 0
    lab.run_loop()
    assert (len(serving(lab)), BAD in lab.names) == (2, False)


@pytest.mark.parametrize("spoil", ["operator", "job", "save", "unknown", "maintenance", "off"])
def test_it_touches_only_empty_nodes_that_our_gate_has_failed(lab, spoil):
    lab.break_node(BAD)
    machine = lab.machines[BAD]
    match spoil:
        case "operator":
            lab.drain(BAD, "ada is looking")
        case "job":
            lab.start_job(BAD)
        case "save":
            machine.processes = Processes(unsent=("/scratch/ada/job-7/checkpoints/step-9",))
        case "unknown":
            machine.gate = (replace(ECC, status=Status.UNKNOWN),)
        case "maintenance":
            lab.break_node(BAD, finding=replace(ECC, id="maintenance"))
        case "off":
            lab.cloud.compute.evict([2])
    before = lab.drain_reason(BAD)
    lab.run_loop()
    assert (lab.actions, lab.drain_reason(BAD)) == ([], before)


def test_a_node_that_answers_nobody_is_rebooted(lab):
    lab.machines[BAD].answers = False
    lab.set_state(BAD, "down+not_responding", AWAY.removeprefix(" : "))
    lab.cures[BAD] = lambda guest: setattr(lab.machines[BAD], "answers", True)
    lab.run_loop()
    assert (lab.actions, serving(lab)) == (["restart"], [GOOD, BAD])


@pytest.mark.parametrize("blind_to", ["azure", "slurm", "orders", "lock", "history"])
def test_it_does_nothing_when_it_cannot_see_or_is_not_alone(lab, blind_to):
    lab.run_loop()
    lab.break_node(BAD)
    with lab.entered():
        other = Fleet(AmbientLogin(), NAME, Names(NAME)).lock
    match blind_to:
        case "azure":
            lab.scenario(faults=[{"path": "virtualMachineScaleSets", "status": 403}])
        case "slurm":
            lab.instead[ListNodes] = lambda *_: SLURM_IS_DOWN
        case "orders":
            lab.posted["orders.json"] = b'{"format": 2}'
        case "lock":
            other.acquire("ndforge up")
        case "history":
            (lab.state / "history.json").write_text("{")
    said = lab.run_loop(turns=1)
    other.release()
    assert lab.actions == []
    assert re.search("cluster: (it does nothing for now|the breaker has tripped)", said)


@pytest.mark.parametrize("lost", ["restart", "redeploy", "add", "delete"])
def test_a_call_whose_reply_is_lost_is_not_sent_again(lab, lost):
    call = {"method": "PATCH", "path": "nodes", "body": "capacity"}
    call = call if lost == "add" else {"method": "POST", "path": lost}
    lab.scenario(faults=[call | {"status": 504, "after": True}])
    lab.break_node(BAD)
    lab.run_loop(turns=20)
    assert (lab.actions, serving(lab)) == (["restart", "redeploy", "add", "delete"], [GOOD, NEW])


def test_a_refusal_costs_no_rung(lab):
    refusal = {"status": 403, "code": "AuthorizationFailed", "times": 1}
    lab.scenario(faults=[{"method": "POST", "path": "restart", **refusal}])
    lab.break_node(BAD, after_a_reboot)
    lab.run_loop()
    assert (lab.actions, serving(lab)) == (["restart"] * 2, [GOOD, BAD])


def test_a_redeploy_that_finds_no_hardware_is_started_when_there_is_some(lab):
    lab.break_node(BAD, lambda guest: guest.hosts > 1)
    lab.scenario(hardwareFor=1)
    assert "Allocation failed" in lab.run_loop()
    lab.scenario()
    lab.run_loop()
    assert (set(lab.actions), serving(lab)) == ({"restart", "redeploy", "start"}, [GOOD, BAD])


@pytest.mark.parametrize("paused", [False, True])
def test_evicted_spot_nodes_are_started_unless_the_cluster_is_paused(tmp_path, paused):
    with looping(tmp_path, spot=True, autoRepair="reboot") as lab:
        for name in lab.names:
            lab.drain(name, "ndforge: maintenance: Preempt is scheduled")
        lab.cloud.compute.evict([1, 2])
        lab.scenario(hardwareFor=0)
        lab.run_loop(turns=1)
        lab.scenario()
        if paused:
            assert "repair loop's VM bills" in lab.ndforge("pause", "--yes").out
        lab.run_loop()
        assert serving(lab) == ([] if paused else [GOOD, BAD])


def test_the_daily_test_takes_a_slow_idle_node_out(lab):
    lab.up(nodes=3)
    lab.run_loop()
    lab.slow.add(BAD)
    lab.clock.sleep(86_400)
    lab.run_loop(turns=1)
    assert serving(lab) == [GOOD, NEW]


def test_an_operator_can_watch_it_before_trusting_it(lab, tmp_path):
    assert "has not reported yet" in of_the_loop(lab)["repair-loop"][1]
    assert lab.ndforge("repair", "dry-run").code == 0
    lab.break_node(BAD, after_a_reboot, replace(ECC, message='"$(touch x)" \\ \x1b[2J'))
    hook = f'echo "$NDFORGE_NOTIFY_KIND $WHERE $NDFORGE_NOTIFY_MESSAGE" >>{tmp_path}/told'
    lab.run_loop(notify_command=hook, environment={"WHERE": "chat"})
    assert lab.actions == []
    assert of_the_loop(lab)["repair-waits"] == ("warn", f"it would reboot {BAD}")
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and not thread.daemon:
            thread.join(0.5)
    told = (tmp_path / "told").read_text()
    assert f"repair chat dry run: it would reboot {BAD}\n" in told
    assert "GPU 3: '$(touch x)'  [2J" in told

    lab.ndforge("repair", "resume")
    lab.run_loop()
    assert re.search(f"Z  {BAD}: it takes jobs", shown := lab.ndforge("repair", "log").out)
    assert "\x1b" not in shown
    assert json.loads(lab.ndforge("repair", "log", "-n", "1", "--json").out)["entries"][0]["time"]
    assert of_the_loop(lab)["repair-loop"][0] == "pass"
    lab.clock.sleep(3600)
    assert of_the_loop(lab)["repair-loop"][0] == "unknown"
