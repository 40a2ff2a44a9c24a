import pytest

from control.fakes import BAD_GPU, HEAD, SLURM_IS_DOWN
from ndforge.control.activity import Processes
from ndforge.control.slurm import ListNodes, SetState
from operate.deployed import NAME
from operate.fakes import pretend

UPLOAD = Processes(uploads=True)


@pytest.fixture
def lab(tmp_path):
    with pretend(tmp_path, nodes=3, sshFrom="203.0.113.0/24") as lab:
        yield lab


def running(lab):
    return [guest.name.lower() for guest in lab.guests() if guest.power == "running"]


def drains(lab):
    return {name: reason for name in lab.names if (reason := lab.drain_reason(name))}


def test_pause_warns_asks_deallocates_and_lists_what_still_bills(lab):
    asked = lab.ndforge("pause")
    assert (asked.code, len(running(lab)), drains(lab)) == (2, 4, {})
    assert "gives 3 nodes back to Azure and wipes their NVMe" in asked.err
    assert "may not return for weeks" in asked.err

    report = lab.json("pause", "--yes", "--cluster", NAME, "--resource-group", NAME)
    assert (report["status"], running(lab)) == ("warn", [HEAD])
    bills = "\n".join(f"{each['subject']}: {each['message']}" for each in report["findings"])
    for words in [
        "Standard_D4s_v5 bills",
        "3 OS disks of 256 GB",
        "lab-dev-head-state: this disk",
        "lab-dev-head-ip: this public address",
        "NAT gateway",
        "private endpoint",
        "storage: ",
        "home: ",
        "288 vCPUs of quota",
    ]:
        assert words in bills


def test_resume_starts_the_head_too_and_lifts_only_its_own_drains(lab):
    first, second, _ = lab.names
    lab.drain(first, "ada is debugging")
    paused = lab.ndforge("pause", "--yes", "--head")
    assert (paused.code, running(lab)) == (0, [])
    assert "D4s_v5 bills" not in paused.out
    assert lab.ndforge("pause").code == 0  # nothing is left to ask about

    lab.machines[second].gate = (BAD_GPU,)
    resumed = lab.ndforge("resume", "--cluster", NAME)
    assert (resumed.code, len(running(lab))) == (1, 4)
    assert drains(lab) == {
        first: "ada is debugging",
        second: f"ndforge: gpu-ecc: {BAD_GPU.message}",
    }
    assert "it stays drained: ada is debugging" in resumed.out


@pytest.mark.parametrize(
    ("trouble", "code", "words"),
    [
        (lambda lab: lab.start_job(lab.names[1]), 1, "job 100 of ada"),
        (lambda lab: setattr(lab.machines[lab.names[1]], "processes", UPLOAD), 1, "an upload"),
        (lambda lab: setattr(lab.head, "processes", UPLOAD), 1, HEAD),
        (lambda lab: setattr(lab.machines[lab.names[1]], "answers", False), 3, "cannot be told"),
        (lambda lab: setattr(lab.head, "answers", False), 3, "cannot be told"),
    ],
)
def test_work_or_doubt_refuses_a_pause_unless_it_is_forced(lab, trouble, code, words):
    trouble(lab)
    refused = lab.ndforge("pause", "--yes", "--head")
    assert (refused.code, len(running(lab)), drains(lab)) == (code, 4, {})
    assert words in refused.err
    assert (lab.ndforge("pause", "--yes", "--head", "--force").code, running(lab)) == (0, [])


def test_a_job_that_slips_in_before_the_drain_stops_the_pause_and_the_drain_is_undone(lab):
    def start_a_job_first(*_):
        del lab.instead[SetState]
        lab.start_job(lab.names[0])
        for name in lab.names:
            lab.drain(name, "ndforge hold: paused")

    lab.instead[SetState] = start_a_job_first
    assert (lab.ndforge("pause", "--yes").code, len(running(lab)), drains(lab)) == (1, 4, {})


def test_with_wait_the_jobs_end_first_and_no_new_one_starts(lab):
    lab.start_job(lab.names[0])
    seen = []
    lab.clock.on_sleep = lambda: seen.append(
        (len(running(lab)), len(drains(lab)), lab.jobs.clear())
    )
    assert lab.ndforge("pause", "--yes", "--wait").code == 0
    assert (seen, running(lab)) == ([(4, 3, None)], [HEAD])


def test_a_partial_allocation_is_a_failure_that_names_the_nodes_and_can_be_tried_again(lab):
    lab.ndforge("pause", "--yes")
    lab.scenario(hardwareFor=2)
    done = lab.ndforge("resume")
    assert done.code == 1
    assert "2 of 3 nodes running" in done.out
    assert f"{lab.names[2]}: AllocationFailed" in done.out
    assert list(drains(lab)) == [lab.names[2]]
    lab.scenario()
    assert (lab.ndforge("resume").code, len(running(lab)), drains(lab)) == (0, 4, {})


def test_resume_starts_an_evicted_spot_node(tmp_path):
    with pretend(tmp_path, spot=True) as lab:
        lab.cloud.compute.evict([1])
        assert len(running(lab)) == 2
        assert (lab.ndforge("resume").code, len(running(lab))) == (0, 3)


def test_resume_waits_for_a_booting_head_and_says_so_if_none_answers(lab):
    lab.ndforge("pause", "--yes", "--head")
    lab.instead[ListNodes] = lambda *_: SLURM_IS_DOWN
    lab.clock.on_sleep = lambda: lab.instead.pop(ListNodes)
    assert (lab.ndforge("resume").code, drains(lab)) == (0, {})

    lab.ndforge("pause", "--yes")
    lab.head.answers = False
    done = lab.ndforge("resume")
    assert (done.code, len(running(lab))) == (3, 4)
    assert "whether the nodes take jobs again cannot be told" in done.out
