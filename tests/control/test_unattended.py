"""The steps work for a caller that has only the ports: no terminal, no Pulumi and no stack."""

import os
import pkgutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from control.fakes import BAD_GPU, FakeAzure, FakeClock, FakeJournal, FakeShell
from ndforge import control
from ndforge.control.cluster import Cluster
from ndforge.control.repairs import repair
from ndforge.control.sizing.replace import ReplaceOptions, replace
from ndforge.naming import Names
from ndforge_node.findings import Status, worst

OPERATORS_SIDE = (
    "pulumi",
    "typer",
    "ndforge.cli",
    "ndforge.engine",
    "ndforge.operate",
    "ndforge.plan",
)


def reboot_and_then_replace(folder):
    shell, journal = FakeShell(), FakeJournal()
    azure = FakeAzure(shell, nodes=3)
    cluster = Cluster(
        names=Names("lab-dev"),
        azure=azure,
        shell=shell,
        journal=journal,
        clock=FakeClock(),
        say=lambda line: None,
        folder=folder,
        baselines_folder=folder,
    )
    broken, *good = shell.names
    shell.machines[broken].gate = (BAD_GPU,)

    findings = repair.carry_out(cluster, repair.REBOOT, cluster.pick([broken]), "wait")
    assert worst(findings) is Status.FAIL
    assert shell.drain_reason(broken) == "ndforge hold: failed its test"

    findings = replace(cluster, ReplaceOptions([broken]), agree=lambda plan: None)
    new = shell.names[-1]
    assert worst(findings) is Status.PASS, findings
    assert azure.done == [f"restart {broken}", f"add {new}", f"delete {broken}"]
    assert (shell.tested, [new, good[0]] in shell.ran) == ([new], True)
    assert [name for name, node in shell.in_slurm.items() if node.takes_jobs] == [*good, new]
    assert (broken in shell.in_slurm, journal.entries) == (False, {})
    assert len(list(folder.rglob(f"{broken}-*.tar.gz"))) == 2


def test_a_node_is_repaired_and_replaced_through_the_ports_alone(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "control.test_unattended", tmp_path],
        cwd=Path(__file__).parents[1],
        env={"PATH": os.defpath},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    imported = done.stdout.split()
    assert "ndforge.control.upgrade.image" in imported
    assert [name for name in imported if name.startswith(OPERATORS_SIDE)] == []


if __name__ == "__main__":
    reboot_and_then_replace(Path(sys.argv[1]))
    for module in pkgutil.walk_packages(control.__path__, "ndforge.control."):
        import_module(module.name)
    print(*sys.modules)
