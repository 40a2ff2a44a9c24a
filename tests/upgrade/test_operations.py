"""Today's commands finish what the released ones began, from the notes and holds that they left."""

import contextlib
import json
import shlex
import shutil
from pathlib import Path

import pytest

from aks import test_migrate
from control.interruptions import is_at_rest
from control.test_image import NEW
from ndforge.engine.project import Project
from operate.fakes import pretend
from support import released

FIRST, SECOND, THIRD, ADDED = (f"lab-dev-00000{number}" for number in (1, 2, 4, 5))


@pytest.fixture(scope="module")
def left(tmp_path_factory, released_node):
    folder = tmp_path_factory.mktemp("clusters")
    released.python(released.script("operate.py"), folder, released_node / "snapshot.tar.gz")
    return folder


@pytest.fixture
def take_over(left, tmp_path):
    """Gives today's fakes the Azure, project, local data and Slurm of one released cluster."""

    def take(name):
        lab = stack.enter_context(pretend(tmp_path, nodes=3))
        shutil.copy(left / name / "azure.json", tmp_path)
        shutil.copy(left / name / "lab/stacks/Pulumi.dev.yaml", lab.stack_file)
        shutil.copytree(left / name / "data", lab.data)
        lab.machines.clear()
        lab.cloud.compute.observer(lab.guests())
        lab.in_slurm.clear()
        for node in json.loads((left / name / "slurm.json").read_text()):
            lab.set_state(node["name"], node["state"], node["reason"])
        return lab

    with contextlib.ExitStack() as stack:
        yield take


def finish(lab, command):
    """`status` must name the command, and that must end the operation."""
    assert command in lab.ndforge("status").out
    done = lab.ndforge(*shlex.split(command)[1:], "--yes")
    assert done.code == 0, done.out + done.err
    assert is_at_rest(lab)


def config_of(lab, key):
    return Project.find(lab.root).config("dev")[f"ndforge:{key}"]


def test_a_shrink_gives_back_the_node_that_was_chosen(take_over):
    finish(lab := take_over("resize"), "ndforge resize 2 --remove '[1]'")
    assert (lab.names, config_of(lab, "nodes")) == ([SECOND, THIRD], 2)


def test_a_replacement_keeps_the_node_that_was_added(take_over):
    finish(lab := take_over("replace"), "ndforge node replace 1")
    assert lab.names == [SECOND, THIRD, ADDED]


def test_an_image_upgrade_goes_on_with_its_canary_and_its_baseline(take_over):
    lab = take_over("image")
    [canary] = filter(lab.drain_reason, lab.names)
    finish(lab, f"ndforge image upgrade {NEW}")
    assert [lab.machines[name].guest.image for name in lab.names] == [NEW] * 3
    assert (lab.tested[0], config_of(lab, "imageVersion")) == (canary, NEW)


def test_resume_lifts_the_pauses_holds_and_leaves_the_operators_drain(take_over):
    lab = take_over("paused")
    assert all(map(lab.drain_reason, lab.names))
    assert lab.ndforge("resume").code == 0
    assert list(filter(lab.drain_reason, lab.names)) == [SECOND]
    assert lab.drain_reason(SECOND).endswith("a noisy fan")


def test_the_user_data_opens_and_a_sync_waits_for_todays_up(take_over):
    lab = take_over("evidence")
    assert [row["usable"] for row in lab.json("status")["nodes"]] == [True] * 3
    refused = lab.ndforge("node", "sync")
    assert (refused.code, "ndforge up" in refused.err) == (1, True)
    lab.up()
    assert all("agent" in row["needs_sync"] for row in lab.json("status")["nodes"])
    assert lab.ndforge("node", "sync").code == 0
    assert lab.json("status")["status"] == "pass"


def test_saved_evidence_still_names_the_host_and_the_fault_of_a_silent_node(take_over):
    lab = take_over("evidence")
    lab.machines[FIRST].answers = False
    report = json.loads(Path(lab.json("node", "report", "1")["file"]).read_text())["properties"]
    assert report["additionalProperties"]["PhysicalHostName"] == "GGBB1"
    assert report["impactCategory"] == "Resource.Hpc.Unhealthy.HpcRowRemapFailure"


def test_going_back_on_aks_lifts_only_the_cordon_that_the_migration_set(left):
    cluster = test_migrate.Cluster()
    cluster.nodes = json.loads((left / "aks-nodes.json").read_text())
    assert cluster.cordoned() == ["old0", "old1"]
    cluster.pools = [test_migrate.OLD]
    cluster.migrate()
    assert cluster.cordoned() == ["old0"]
