"""Today's `up` on a cluster that the released code deployed, in a rehearsal."""

import json
from pathlib import Path

import pytest

from support import released
from support.builders import H100, KEY, config
from support.outside import ROOT
from support.rehearsed import Lab

EXAMPLES = sorted(path.name.split(".")[1] for path in ROOT.glob("stacks/Pulumi.*.yaml"))
OTHER_STACKS = {
    "no-scheduler": config(scheduler="none"),
    "customised": config(
        users=[{"name": "ada", "sshPublicKey": KEY, "sudo": True}],
        gate={"maxLinkDowns": 5, "xids": {"13": "reboot"}, "tolerate": ["gpu-thermal"]},
        cloudInit="#cloud-config\nruncmd:\n  - touch /scratch/ready\n",
        scratchPath="/nvme",
        environment={"NCCL_DEBUG": "WARN"},
    ),
}
# Added to the project's program, so that the test knows whose code Pulumi ran.
NOTE_THE_CODE = """
import pathlib, ndforge_components
pathlib.Path({note!r}).write_text(ndforge_components.__file__)
"""


def stack_text(stack):
    if stack in OTHER_STACKS:
        return json.dumps({"config": OTHER_STACKS[stack]})
    return (released.root() / "stacks" / f"Pulumi.{stack}.yaml").read_text()


def machines(lab):
    """A machine that was replaced, reimaged or restarted differs in one of these."""
    found = lab.stand_in_state["machines"]
    return {each["name"]: (each["vmId"], each["disk"], each["boots"]) for each in found}


def node_counts(lab):
    pools = lab.azure("agentPools") | lab.azure("virtualMachineScaleSets")
    return {key: pool.get("count") or pool["sku"]["capacity"] for key, pool in pools.items()}


@pytest.mark.parametrize("stack", [*EXAMPLES, *OTHER_STACKS])
def test_up_replaces_and_deletes_nothing_and_a_second_up_changes_nothing(stack, tmp_path):
    project, note = tmp_path / "lab", tmp_path / "code-that-ran"
    flags = ("--size", H100, "--nodes", 2, "--region", "eastus", "--ssh-key", tmp_path / "key.pub")
    (tmp_path / "key.pub").write_text(KEY)
    released.ndforge("init", project, *flags, "--ssh-from", "203.0.113.7")
    (project / "stacks/Pulumi.dev.yaml").write_text(stack_text(stack))
    with (project / "stacks/__main__.py").open("a") as program:
        program.write(NOTE_THE_CODE.format(note=str(note)))

    Lab(project, released.variables()).pulumi_up()
    assert Path(note.read_text()).is_relative_to(released.root())
    lab = Lab(project)
    resources, machines_before, counts = lab.azure().keys(), machines(lab), node_counts(lab)
    assert counts

    output = lab.rehearse(
        "ndforge up --yes"
        " && pulumi up --stack dev --yes --skip-preview --expect-no-changes"
        f" && pulumi stack history --stack dev --json >{tmp_path}/history.json"
    )
    assert Path(note.read_text()).is_relative_to(ROOT)
    history = json.loads((tmp_path / "history.json").read_text())
    second, upgrade, first = (set(update["resourceChanges"]) for update in history)
    assert (first, second) == ({"create"}, {"same"})
    assert upgrade <= {"same", "update", "create"}, output
    assert resources <= lab.azure().keys()
    assert (machines(lab), node_counts(lab)) == (machines_before, counts)
    assert "reimage" not in output
