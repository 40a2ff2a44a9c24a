"""Slurm's settings on their way to a running head. The rigs give them to real Slurm."""

import pytest

from machine.sandbox import LINKS, Sandbox, head
from ndforge.machine import slurm_config, sync
from ndforge.machine.manifest import Manifest
from ndforge.naming import Names
from support.builders import spec


class Head(Sandbox):
    def __init__(self, root):
        super().__init__(root)
        self.boot(head)
        self.main = self.path("/etc/slurm/slurm.conf")
        # Like the real one, it can do nothing with a file that it cannot parse.
        parses = (
            f"! grep -qs Typo {root}/etc/slurm/* || {{ echo unrecognized key Typo >&2; exit 1; }}"
        )
        self.tool("scontrol", f"{parses}\necho $1 | tee -a {root}/scontrol.log")

    def as_in_format_1(self, edit=str):
        settings = slurm_config.of(spec(), Names("lab"), LINKS.controller).settings
        self.main.write_text(edit(self.moved("\n".join([*settings, ""]))))
        self.path("/etc/slurm/ndforge.conf").unlink()
        self.path("/var/lib/ndforge/slurm-applied.json").unlink()

    def take(self, **slurm_conf):
        """A sync's complaint, if it has one."""
        return self.sync(head(slurmConf=slurm_conf)).stderr.decode()

    def settings(self):
        """All lines in the order in which Slurm reads them."""
        included = self.path("/etc/slurm/ndforge.conf")
        text = self.main.read_text()
        if included.exists():
            text = text.replace("Include ndforge.conf\n", included.read_text())
        return [line for line in text.splitlines() if line and not line.startswith("#")]

    def named(self, name):
        return [line for line in self.settings() if line.lower().startswith(f"{name.lower()}=")]

    def reconfigures(self):
        log = self.path("/scontrol.log")
        return log.read_text().count("reconfigure") if log.exists() else 0


@pytest.fixture
def machine(tmp_path):
    return Head(tmp_path)


def test_a_setting_comes_changes_and_goes_by_a_sync(machine):
    before = machine.settings()
    for chosen, lines in [
        ({"slurmdtimeout": 300}, ["slurmdtimeout=300"]),
        ({"SlurmdTimeout": ""}, []),
        ({}, ["SlurmdTimeout=180"]),
    ]:
        assert (machine.take(**chosen), machine.named("SlurmdTimeout")) == ("", lines)
    assert (machine.settings(), machine.reconfigures()) == (before, 3)


def test_the_first_boot_has_the_users_settings_too(tmp_path):
    Sandbox(tmp_path).boot(head, slurmConf={"KillWait": 60})
    assert "KillWait=60\n" in (tmp_path / "etc/slurm/ndforge.conf").read_text()


def test_a_sync_of_other_things_leaves_the_controller_alone(machine):
    """Reconfiguring would undo what an operator has set with `scontrol update`."""
    assert machine.sync(head(environment={"A": "b"})).returncode == 0
    assert machine.reconfigures() == 0


def test_what_the_cluster_depends_on_stays_beside_the_users_own(machine):
    machine.take(SlurmctldParameters="idle_on_node_suspend", Prolog="/mine", PartitionName="debug")
    assert machine.named("SlurmctldParameters") == [
        "SlurmctldParameters=enable_configless,idle_on_node_suspend"
    ]
    assert (len(machine.named("Prolog")), len(machine.named("PartitionName"))) == (2, 2)


def test_the_users_partition_replaces_ours_of_that_name(machine):
    machine.take(PartitionName="gpu Nodes=ALL MaxTime=2-0")
    assert machine.named("PartitionName") == ["PartitionName=gpu Nodes=ALL MaxTime=2-0"]


@pytest.mark.parametrize(
    "edit",
    [
        str,
        lambda text: text + "KillWait=60\nInclude mine.conf\n",
        lambda text: text.replace("SlurmdTimeout=180", "slurmdtimeout = 600  # slow"),
        lambda text: text.replace("\nMaxBatchRequeue", "\n#MaxBatchRequeue"),
        lambda text: text.replace("\nProlog=", "\nProlog=/mine"),
        lambda text: text.replace("MaxTime=INFINITE", "\\\n  MaxTime=2-0"),
        lambda text: text.replace(
            "\nPartitionName", "\nPartitionName=DEFAULT Hidden=NO\nPartitionName"
        ),
        lambda text: text.replace("\n", "\r\n"),
    ],
    ids=["none", "added", "changed", "removed", "prolog", "partition", "defaults", "crlf"],
)
def test_a_slurm_conf_of_format_1_means_the_same_after_its_migration(machine, edit):
    machine.as_in_format_1(edit)
    before, partitions = sorted(machine.settings()), machine.named("PartitionName")
    assert machine.take() == ""
    assert (sorted(machine.settings()), machine.named("PartitionName")) == (before, partitions)
    migrated = machine.main.read_text()
    assert "ClusterName" not in migrated
    assert (machine.take(MinJobAge=900), machine.named("MinJobAge")) == ("", ["MinJobAge=900"])
    assert machine.main.read_text() == migrated


def test_a_later_edit_by_hand_wins_over_ours(machine):
    machine.main.write_text(edited := machine.main.read_text() + "SlurmdTimeout=600\n")
    machine.take(KillWait=60)
    assert (machine.main.read_text(), machine.named("SlurmdTimeout")) == (
        edited,
        ["SlurmdTimeout=600"],
    )


def test_a_setting_that_an_edit_by_hand_overrides_does_not_pass_in_silence(machine):
    machine.main.write_text(machine.main.read_text() + "KillWait=10\n")
    assert "`KillWait=60`, but `KillWait=10`" in machine.take(KillWait=60, MinJobAge=900)
    assert machine.named("MinJobAge") == ["MinJobAge=900"]
    assert machine.take(KillWait=10) == ""


def test_slurms_other_files_follow_unless_they_were_edited(machine):
    machine.path("/etc/slurm/cgroup.conf").write_text("mine\n")
    machine.sync(head(size="ND96isr_H200_v5"))
    assert "h200" in machine.path("/etc/slurm/gres.conf").read_text()
    assert machine.path("/etc/slurm/cgroup.conf").read_text() == "mine\n"


def test_a_setting_that_slurm_refuses_is_taken_back(machine):
    before = machine.settings()
    assert "unrecognized key Typo" in machine.take(Typo=1)
    assert machine.settings() == before
    assert machine.path("/var/lib/ndforge/sync-unfinished").exists()
    assert machine.take() == ""
    assert not machine.path("/var/lib/ndforge/sync-unfinished").exists()


def test_a_slurm_conf_that_is_not_deployed_is_seen():
    deployed = Manifest.decode(head().user_data)
    assert sync.intended(deployed, spec(), Names("lab")) == deployed
    assert sync.intended(deployed, spec(slurmConf={"KillWait": 60}), Names("lab")) != deployed
