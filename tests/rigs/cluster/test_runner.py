"""`ndforge-node run` under real Slurm. tests/rigs/trainers has the real trainers."""

import json
import re
import shutil

import pytest

from ndforge.machine.slurm_config import PROLOG
from rigs import blob
from rigs.cluster import rig
from rigs.cluster.namespaces import GATEWAY
from rigs.cluster.rig import USER, until
from support import released

BAD_MEMORY = {"ecc_errors/volatile/dram_uncorrectable": "2"}
SHORT = "plain_trainer.py --steps 40 --save-every 20"
ENDLESS = "plain_trainer.py --steps 99999 --save-every"
PRIVATE = "--trainer private"
# Rank 0 alone saves, always as `last`, and leaves other things beside it.
ONE_NAME = """
import os, pathlib, time
root, resume = pathlib.Path(os.environ["CHECKPOINT_DIR"]), os.environ["RESUME_FROM"]
step = int(pathlib.Path(resume, "model").read_text()) if resume else 0
for step in (step + 1, step + 2):
    for name in ("last", "best", "runs") if os.environ["RANK"] == "0" else ():
        (root / name).mkdir(exist_ok=True)
        (root / name / "model").write_text(str(step))
        (root / "latest").write_text("last")
    time.sleep(4 if step == 1 else 0)
if os.environ["RANK"] == "0":
    (root / "final.bin").write_text(f"after {step}")
    (root / "step-9").mkdir(exist_ok=True)
    (root / "step-9/model").write_text("never named")
"""


@pytest.fixture(scope="module")
def cluster():
    notify = 'echo "$NDFORGE_NOTIFY_KIND: $NDFORGE_NOTIFY_MESSAGE" >>/var/log/notified.log'
    with rig.running(notifyCommand=notify) as running:
        yield running


@pytest.fixture
def lab(cluster):
    cluster.heal()
    yield cluster
    print(cluster.logs())
    cluster.sh("rm -f *.log")


def result(output):
    return re.search(r"result (\w+) at step", output)[1]


def starts(output):
    return list(map(int, re.findall(r"starting at step (\d+)", output)))


def named(name, nodes=2):
    return f"--nodes {nodes} --job-name {name}"


def notified(lab):
    return "".join(node.log("notified") for node in lab.nodes)


def stored(lab, run):
    return lab.sh(f"ndforge-node checkpoint list --from store/{USER}/{run}").split()


def test_a_second_run_under_the_default_name_leaves_the_first_alone(lab):
    outputs = [lab.finish(lab.train(f"--keep 1 {SHORT}")) for _ in range(2)]
    assert list(map(starts, outputs)) == [[0], [0]]
    first, second = (re.search(r"run (\S+) on 2", each)[1] for each in outputs)
    assert "step-40" in set(stored(lab, first)) & set(stored(lab, second))
    assert starts(lab.finish(lab.train(f"--run {first} {SHORT} --steps 41"))) == [40]


def test_a_name_is_not_taken_over_by_another_command_nor_by_two_jobs(lab):
    first = lab.train(f"{ENDLESS} 10", options=named("mine", 1))
    lab.await_output(first, "is safe")
    twin = lab.train(f"{ENDLESS} 10", options=named("mine", 1))
    assert f"job {first} is training the run mine already" in lab.finish(twin)
    lab.heal()
    other = lab.train(SHORT, options=named("mine"))
    assert "pass --run mine" in lab.finish(other)
    assert (lab.job(twin), lab.job(other)) == ("FAILED", "FAILED")


@pytest.mark.parametrize("mode", ["", PRIVATE], ids=["shared", "private"])
def test_all_nodes_fall_back_together_from_a_damaged_save(lab, mode):
    run = f"--run damaged{len(mode)} {mode} {SHORT}"
    lab.finish(lab.train(f"{run} --steps 20"))
    whole = lab.finish(lab.train(run))
    for file in (lab.home / USER).glob(f"**/damaged{len(mode)}/**/rank-3"):
        if file.read_text().startswith("40 "):
            file.write_text(file.read_text()[:-1] + "!")
    output = lab.finish(lab.train(run))
    assert "checkpoint step-40 is damaged" in output
    assert (starts(output), result(output)) == ([20], result(whole))


def test_a_damaged_shared_copy_is_mended_with_just_the_bad_file(lab):
    lab.finish(lab.train(f"--run mend {SHORT}"))
    file = lab.home / USER / "runs/mend/step-40/rank-1"
    good = file.read_text()
    file.write_text(good[:-1] + "!")
    output = lab.finish(lab.train(f"--run mend {SHORT} --steps 41"))
    assert f"restored step-40 from storage: {len(good)} bytes" in output
    assert (file.read_text(), starts(output)) == (good, [40])


@pytest.mark.parametrize("mode", ["", PRIVATE], ids=["shared", "private"])
def test_one_name_saved_by_one_rank_is_stored_each_time_and_so_are_the_outputs(lab, mode):
    (lab.home / USER / "one.py").write_text(ONE_NAME)
    run = f"one{len(mode)}"
    assert lab.finish(lab.train(f"--run {run} {mode} one.py")).count("last is safe") == 2
    shutil.rmtree(lab.home / USER / "runs" / run, ignore_errors=True)
    job = lab.train(f"--run {run} {mode} one.py", options="--nodes 1")
    assert "the run is finished" in lab.finish(job)
    lab.sh(f"ndforge-node checkpoint pull {run} --from store/{USER}/{run}/outputs --name final")
    got = lab.home / USER / run
    files = {str(it.relative_to(got)): it.read_text() for it in got.rglob("*") if it.is_file()}
    kept = {"best/model": "4", "runs/model": "4", "step-9/model": "never named"}
    assert files == {"final.bin": "after 4", **kept}


@pytest.mark.parametrize("mode", ["", PRIVATE], ids=["shared", "private"])
def test_a_stored_save_that_is_written_again_and_never_named_is_not_lost(lab, mode):
    script = ONE_NAME.replace('write_text("last")', 'write_text("last") if step == 1 else None')
    (lab.home / USER / "again.py").write_text(script)
    run = f"again{len(mode)}"
    lab.finish(lab.train(f"--run {run} {mode} again.py"))
    lab.sh(f"ndforge-node checkpoint pull {run} --from store/{USER}/{run}/outputs")
    assert lab.sh(f"cat {run}/last/model") == "2"


def test_crashes_are_retried_within_a_budget_that_a_new_save_refills(lab):
    job = lab.train(f"--run crash --retries 1 {SHORT} --crash-at 30", "GATE_WAIT=0")
    assert (starts(lab.finish(job)), lab.job(job)) == ([0, 20], "FAILED")
    early = lab.train(f"{SHORT} --crash-at 3", "GATE_WAIT=0")
    assert (starts(lab.finish(early)), lab.job(early)) == ([0, 0, 0], "FAILED")
    until(lambda: f"job: ada's job {early}: the trainer keeps exiting with 1" in notified(lab))


def test_a_job_that_keeps_hanging_ends_and_a_blamed_node_that_fails_its_test_stays_out(lab):
    for node in lab.nodes:
        node.write("/opt/nccl-tests/build/all_reduce_perf", "#!/bin/sh\nexit 1\n", 0o755)
    job = lab.train(f"--hang-after 4 --retries 0 {ENDLESS} 10 --hang-at 15")
    assert ("it keeps hanging" in lab.finish(job), lab.job(job)) == (True, "FAILED")
    [name] = re.findall(r"the odd one out is rank 0 on (\S+), in <module>", lab.output(job))
    [node] = [each for each in lab.nodes if each.name == name]
    until(lambda: lab.drain_reason(node) == "ndforge hold: failed its test")
    until(lambda: "test-failed: it was blamed for a hang" in notified(lab))
    lab.head.sh(f"scontrol update NodeName={name} State=RESUME")


def test_a_hang_is_only_reported_on_request(lab):
    job = lab.train(f"--hang-after 3 --on-hang report {ENDLESS} 10 --hang-at 15")
    until(lambda: f"job {job}: the job has made no progress" in notified(lab))
    assert "It is left running, as --on-hang is report" in lab.output(job)
    assert (lab.job(job), list(map(lab.drain_reason, lab.nodes))) == ("RUNNING", [None, None])


def test_a_prolog_may_take_longer_than_a_credential_lasts(lab):
    prolog = lab.nodes[1].path(PROLOG)
    usual = prolog.read_text()
    prolog.write_text("#!/bin/sh\nsleep 13\n")
    job = lab.submit(f"--nodelist {lab.nodes[1].name} --output %j.log --wrap 'srun echo ran'")
    until(lambda: lab.output(job) or lab.job(job, "RestartCnt") != "0")
    prolog.write_text(usual)
    assert (lab.finish(job), lab.job(job, "RestartCnt")) == ("ran\n", "0")


def test_a_crash_on_a_bad_node_requeues_the_job_for_as_many_nodes_as_it_began_on(lab):
    job = lab.train(f"{SHORT} --crash-at 3", options="--nodes 1-2048")
    lab.await_output(job, "whether a node is at fault")
    lab.nodes[0].set_gpus(**BAD_MEMORY)
    lab.nodes[0].run_gate()
    until(lambda: lab.job(job) == "PENDING" and lab.job(job, "NumNodes") == "2")
    assert "requeueing: a node is at fault" in lab.output(job)


def test_a_trainer_that_starts_from_nothing_again_is_stopped_before_it_costs_a_checkpoint(lab):
    lab.finish(lab.train(f"--run forget {SHORT}"))
    before = stored(lab, "forget")
    job = lab.train(f"--run forget {ENDLESS} 20 --forget")
    assert "saved step-20, so it did not resume from step-40" in lab.finish(job)
    assert (lab.job(job), stored(lab, "forget")) == ("FAILED", before)


def test_a_deaf_trainer_is_reported_at_once_and_a_run_that_finishes_in_time_ends(lab):
    job = lab.train("plain_trainer.py --deaf --steps 160 --save-every 20")
    lab.await_output(job, "the trainer handles no signal, so maintenance may cost")
    lab.nodes[1].announce("DEAF", 600)
    output = lab.finish(job)
    assert output.index("maintenance is due and the trainer") < output.index("result ")
    assert (lab.job(job), lab.job(job, "RestartCnt")) == ("COMPLETED", "0")
    until(lambda: f"job {job}: maintenance is due and the trainer handles" in notified(lab))


def test_a_deaf_trainer_gets_its_next_regular_save_and_chosen_saves_are_never_pruned(lab):
    job = lab.train(f"--run deaf --keep 2 --keep-every 30 {ENDLESS} 10 --deaf")
    lab.await_output(job, "is safe")
    lab.nodes[1].announce("REGULAR", 600)
    until(lambda: lab.nodes[1].imds.approved)
    assert "stopping the trainer, as it has saved" in lab.output(job)
    steps = [int(name[5:]) for name in stored(lab, "deaf")]
    assert steps[0] >= int(re.findall(r"saved step (\d+)", lab.output(job))[-1])
    assert [it for it in steps if it % 30 == 0] == list(range(steps[0] // 30 * 30, 0, -30))
    assert sum(it % 30 > 0 for it in steps) <= 2


def test_a_save_on_the_nodes_disks_that_cannot_be_uploaded_holds_up_the_approval(lab):
    node = lab.nodes[0]
    lab.sh("mkdir -m 555 closed")
    job = lab.train(f"{PRIVATE} {ENDLESS} 2", f"STORE=/home/{USER}/closed")
    lab.await_output(job, "saved step 20")
    node.announce("STUCK", 600)
    until(lambda: "could not be uploaded" in lab.output(job).partition("was signalled")[2])
    node.imds.wait_for_polls(2)
    assert (lab.job(job), node.imds.approved) == ("RUNNING", [])
    saved = re.findall(r"saved step (\d+)", lab.output(job))[-1]
    lab.sh("chmod 755 closed")
    until(lambda: node.imds.approved)
    assert lab.sh("ndforge-node checkpoint latest --from closed") == f"step-{saved}"
    assert node.sh(f"ls -A /scratch/{USER}/job-{job}") == ""


def test_a_finished_run_that_cannot_be_stored_or_saved_nothing_does_not_exit_with_0(lab):
    (lab.home / USER / "idle.py").write_text("")
    idle = lab.train("--trainer megatron idle.py")
    assert ("so nothing is stored" in lab.finish(idle), lab.job(idle)) == (True, "FAILED")
    lab.sh("mkdir -m 555 shut")
    job = lab.train(f"--store shut {SHORT}")
    assert ("could not be uploaded" in lab.finish(job), lab.job(job)) == (True, "FAILED")


def test_a_run_of_the_released_script_goes_on_under_it_and_then_under_the_refreshed_one(lab):
    old = (released.root() / "src/ndforge/templates/train.sbatch.in").read_text()
    (lab.home / USER / "old.sbatch").write_text(re.sub(r"@@\w+", "2", old))
    node, trainer = lab.nodes[1], "plain_trainer.py --steps 160 --save-every 40"
    calm = lab.finish(lab.train(trainer))
    with blob.azurite(GATEWAY) as storage:
        store = f"STORE='{storage.container('old')}'"
        job = lab.train(trainer, store, script="old.sbatch")
        lab.await_output(job, "saved step")
        node.announce("OLD", 600)
        until(lambda: node.imds.approved)
        saved = int(re.findall(r"saved step (\d+)", lab.output(job))[-1])
        assert (lab.job(job), saved < 160) == ("PENDING", True)
        lab.heal()
        assert "go on with --trainer private" in lab.finish(lab.train(trainer, store))
        output = lab.finish(lab.train(f"{PRIVATE} {trainer}", store))
    assert (starts(output), result(output)) == ([saved], result(calm))


def test_each_node_gets_its_share_of_the_data_or_all_read_one_copy(lab):
    lab.sh("mkdir -p tokens && for n in 1 2 3 4; do echo $n >tokens/$n.bin; done")
    script = "import os; d = os.environ['DATA_DIR']; print('data', d, *sorted(os.listdir(d)))"
    (lab.home / USER / "ls.py").write_text(script)
    for where, expected in [("split", ["13", "24"]), ("shared", ["1234", "1234"])]:
        output = lab.finish(lab.train(f"--data tokens --data-on {where} ls.py", ranks=1))
        lines = re.findall(r"(?m)^data .*", output)
        assert sorted("".join(re.findall(r"(\d)\.bin", line)) for line in lines) == expected
    assert all(line.startswith(f"data /home/{USER}/") for line in lines)


def test_an_image_is_imported_once_for_a_job_however_often_it_starts(lab):
    """enroot and pyxis are stand-ins."""
    enroot = '#!/bin/sh\necho "$@" >>/scratch/imports; touch "$3"\n'
    srun = f"""#!/usr/bin/python3
import json, os, sys
pyxis = [word for word in sys.argv if word.startswith("--container-")]
if pyxis:
    print("pyxis", json.dumps(pyxis), flush=True)
os.execv("{shutil.which("srun")}", [word for word in sys.argv if word not in pyxis])
"""
    for name, text in {"enroot": enroot, "srun": srun}.items():
        lab.nodes[0].write(f"/home/{USER}/bin/{name}", text, 0o755)
    variables = f"PATH=/home/{USER}/bin:$PATH IMAGE=nvcr.io#nvidia/pytorch:1"
    job = lab.train(f"--mount /opt {ENDLESS} 10", variables)
    lab.await_output(job, "is safe")
    lab.sh(f"scontrol requeue {job}")
    until(lambda: len(starts(lab.output(job))) == 2)
    first, second = map(json.loads, re.findall(r"(?m)^pyxis (.*)", lab.output(job)))
    image = first[0].partition("=")[2]
    assert (first, starts(lab.output(job))[1] > 0) == (second, True)
    assert {"/home:/home", "/opt:/opt"} <= set(first[1].partition("=")[2].split(","))
    imported = f"import -o {image}.part docker://nvcr.io#nvidia/pytorch:1"
    assert [node.sh("cat /scratch/imports") for node in lab.nodes] == [imported] * 2
