"""Looking at, reaching, updating and repairing a cluster: real sshd, sudo, Slurm and agent."""

import json
import subprocess
import tarfile
from pathlib import Path

import pytest

from ndforge.cli.operating import open_cluster
from ndforge.operate import deployment
from ndforge.spec.fields import Secret
from operate.deployed import NAME
from rigs.cluster import estate, rig
from rigs.cluster.estate import ADMIN
from rigs.cluster.rig import until
from support.builders import CORP, spec
from support.outside import program

NO_STACK = ("--cluster", NAME, "--resource-group", NAME)


@pytest.fixture(scope="module")
def shared():
    with estate.running(nodes=3) as lab:
        yield lab


@pytest.fixture
def lab(shared):
    assert shared.ndforge("status", "--wait", "--timeout", 120).code == 0
    yield shared
    print(shared.logs())
    shared.before_boot = lambda machine: None
    shared.cancel_jobs()


def rows(lab, *flags):
    return {row["name"]: row for row in lab.json("status", *flags)["nodes"]}


def ok(done):
    code = getattr(done, "code", None) or getattr(done, "returncode", 0)
    said = (done.out, done.err) if hasattr(done, "out") else (done.stdout, done.stderr)
    assert code == 0, "".join(said)
    return said[0]


def test_status_shows_the_gate_slurm_and_maintenance(lab):
    broken, due, working = lab.nodes
    lab.start_job(working)
    broken.set_gpus(**{"ecc_errors/volatile/dram_uncorrectable": "2"})
    broken.run_gate()
    due.announce("e1", 6 * 24 * 3600)
    until(lambda: lab.drain_reason(due))
    report = lab.json("status", *NO_STACK)
    seen = {row["name"]: row for row in report["nodes"]}
    assert (report["status"], report["usable_gpus"], report["usd_per_hour"]) == ("fail", 8, 294.96)
    assert seen[broken.name]["gate"] == "fail"
    assert "uncorrect" in seen[broken.name]["gate_reason"]
    assert "drain" in seen[broken.name]["slurm"]
    assert seen[due.name]["maintenance"][0].startswith("Redeploy is scheduled for")
    assert seen[working.name]["slurm"] in ("allocated", "mixed")

    due.imds.events = []
    broken.set_gpus()
    until(lambda: 'causes": []' in due.path("/var/lib/ndforge/drain.json").read_text())
    for node in (broken, due):
        node.run_gate()


def test_an_unreachable_node_is_unknown_and_without_the_head_azure_still_shows(lab):
    silent = lab.nodes[0]
    silent.sh("systemctl stop ssh")
    seen = rows(lab)
    silent.sh("systemctl start ssh")
    assert [seen[node.name]["gate"] for node in lab.nodes] == ["unknown", "pass", "pass"]

    lab.head.sh("systemctl stop ssh")
    done = lab.ndforge("status")
    lab.head.sh("systemctl start ssh")
    assert done.code == 3
    for node in lab.nodes:
        assert f"{node.name}  running  unknown  unknown" in done.out
    assert "healthy to Azure" in done.out
    assert "$294.96 an hour" in done.out


@pytest.mark.parametrize("which", [0, 1], ids=["head", "node"])
def test_a_changed_host_key_is_refused(lab, which):
    machine, file = [lab.head, *lab.nodes][which], "/etc/ssh/ssh_host_ed25519_key"
    machine.sh(f"mv {file} /root/key; mv {file}.pub /root; ssh-keygen -qt ed25519 -N '' -f {file}")
    report = lab.json("exec", "touch /tmp/trusted")
    direct = lab.shell(f"ndforge ssh {machine.name} touch /tmp/trusted")
    machine.sh(f"mv /root/key {file}; mv /root/ssh_host_ed25519_key.pub /etc/ssh")
    assert (report["status"], direct.returncode) == ("unknown", 255)
    assert "ssh-keygen -R" in report["findings"][0]["fix"]
    assert not machine.path("/tmp/trusted").exists()


def test_ssh_serves_rsync_and_its_config_serves_plain_ssh(lab, tmp_path):
    program("rsync")
    first, second, _ = lab.nodes
    (tmp_path / "it's data").write_text("weights")
    ok(lab.shell(f'rsync -a -e "ndforge ssh -s dev" {tmp_path}/it* {ADMIN}@{first.address}:/tmp/'))
    assert first.path("/tmp/it's data").read_text() == "weights"
    assert ok(lab.shell("ndforge ssh -- hostname")) == f"{lab.head.name}\n"
    assert lab.shell("ndforge ssh 2 -s dev exit 7").returncode == 7

    config = tmp_path / "config"
    config.write_text(ok(lab.ndforge("ssh-config", *NO_STACK)))
    # VS Code opens a dynamic forward, and feeds a shell on stdin.
    line = f"echo hostname | ssh -F {config} -T -D 127.0.0.1:18080 {NAME}-nodes_2 bash"
    assert ok(lab.shell(line)) == f"{second.name}\n"
    ok(lab.shell(f"scp -F {config} {first.name}:/tmp/it* {tmp_path}/back"))
    assert (tmp_path / "back").read_text() == "weights"


def test_a_head_with_no_public_address_is_reached_through_a_bastion(lab, tmp_path):
    door = f"{CORP}/Microsoft.Network/bastionHosts/door"
    tunnels, stand_in = tmp_path / "tunnels", Path(__file__).with_name("bastion")
    rigged = f"export PATH={stand_in}:$PATH RIG_TUNNELS={tunnels} RIG_HEAD={lab.head.address}; "
    through = f"{rigged} export NDFORGE_BASTION_ID={door}; "
    node = lab.nodes[0].name
    sent = ok(lab.shell(f"{through} head -c 3000000 /dev/zero | ndforge ssh {node} wc -c"))
    assert (sent, "3 of 3 nodes usable" in ok(lab.shell(f"{through} ndforge status"))) == (
        "3000000\n",
        True,
    )
    pids = tunnels.read_text().split()
    assert len(pids) == 2  # one for all of `status`
    until(lambda: not subprocess.getoutput(f"ps -o stat= -p {','.join(pids)} | grep -v Z"))
    refused = lab.shell(f"{rigged} NDFORGE_BASTION_ID={door}2 ndforge status")
    assert (refused.returncode, "bastionHosts/door2' was not found" in refused.stdout) == (3, True)


def test_exec_runs_everywhere_at_once_and_keeps_words_whole(lab):
    meet = "touch ~/met.$HOSTNAME; until [ $(ls ~/met.* | wc -l) = 3 ]; do sleep 0.1; done"
    ok(lab.ndforge("exec", "--timeout", 60, meet))
    done = lab.ndforge("exec", "--nodes", "head,1", "--sudo", "--", "echo", "$(id -u); a  b")
    assert ok(done) == "".join(f"{m.name}: $(id -u); a  b\n" for m in (lab.head, lab.nodes[0]))
    report = lab.json("exec", "--sudo", f"id -u; [ $HOSTNAME != {lab.nodes[1].name} ]")
    assert report["status"] == "fail"
    assert [(n["exit_code"], n["stdout"]) for n in report["nodes"]] == [
        (0, "0\n"),
        (1, "0\n"),
        (0, "0\n"),
    ]


def test_mpirun_runs_on_the_hostfile_which_leaves_out_a_drained_node(lab):
    program("mpirun")
    drained, *usable = lab.nodes
    ok(lab.ndforge("node", "drain", drained.name, "--reason", 'a "noisy"\nfan; $(id)'))
    assert lab.drain_reason(drained).endswith(": a 'noisy' fan; $(id)")
    assert ok(lab.ndforge("hostfile", "--install")) == "".join(
        f"{n.address} slots=8\n" for n in usable
    )
    ran = lab.sh("mpirun --hostfile /etc/ndforge/peers/hostfile -N 1 --bind-to none hostname")
    assert sorted(ran.split()) == [node.name for node in usable]

    drained.run_gate()
    assert lab.drain_reason(drained), "the agent has lifted an operator's drain"
    drained.write("/rig/nccl", "network=150")
    assert lab.ndforge("node", "resume", drained.name).code == 1
    assert lab.drain_reason(drained)
    drained.write("/rig/nccl", "")
    ok(lab.ndforge("node", "resume", drained.name))
    assert lab.drain_reason(drained) is None


def test_sync_reaches_every_machine_while_a_job_runs(lab):
    job = lab.start_job(lab.nodes[0])
    grace = {"name": "grace", "sshPublicKey": lab.admin["sshPublicKey"]}
    lab.head.sh("echo '# ours' >>/etc/slurm/slurm.conf")
    lab.nodes[1].sh("echo old >/opt/ndforge/ndforge_node/release; rm /opt/ndforge/*/rails.py")
    gate = {"bootWaitSeconds": 1, "maxLinkDowns": 7}
    lab.up(users=[lab.admin, grace], gate=gate, environment={"TEAM": "a b", "OLD": "1"})
    assert "3 stale" in lab.ndforge("status").out
    assert "agent" in rows(lab)[lab.nodes[1].name]["needs_sync"]

    ok(lab.ndforge("node", "sync", *NO_STACK))
    assert lab.json("status")["status"] == "pass"
    assert lab.nodes[1].path("/opt/ndforge/ndforge_node/rails.py").exists()
    for node in lab.nodes:
        assert json.loads(node.sh("cat /etc/ndforge/settings.json"))["gate"]["max_link_downs"] == 7
    said = ok(lab.ndforge("exec", "--ssh-user", "grace", "--nodes", "head,4", 'echo "$USER $TEAM"'))
    assert [line.partition(": ")[2] for line in said.splitlines()] == ["grace a b"] * 2
    assert lab.sh(f"squeue -h -j {job} -o %T") == "RUNNING"
    refused = lab.ndforge("node", "replace", "2", "--yes", "--ssh-user", "grace")
    assert (refused.code, "needs root" in refused.err, len(lab.nodes)) == (2, True, 3)
    assert lab.head.sh("tail -1 /etc/slurm/slurm.conf") == "# ours"

    lab.up(users=[lab.admin], environment={"TEAM": "c"})
    ok(lab.ndforge("node", "sync"))
    assert lab.json("exec", "--ssh-user", "grace", "true")["status"] != "pass"
    assert ok(lab.ndforge("exec", "--nodes", "1", 'echo "$TEAM/$OLD"')).endswith(": c/\n")


def test_logs_saves_a_snapshot_that_diagnose_reads(lab, tmp_path):
    [saved] = lab.json("node", "logs", "1", "-o", tmp_path)["nodes"]
    with tarfile.open(saved["snapshot"]) as archive:
        assert json.load(archive.extractfile("snapshot.json"))["host_name"] == lab.nodes[0].name
    assert "gpu-ecc" in {each["id"] for each in lab.json("diagnose", saved["snapshot"])["findings"]}


def test_reboot_spares_a_job_unless_forced_and_then_tests_the_node(lab):
    node = lab.nodes[0]
    job, boot = lab.start_job(node), node.sh("cat /proc/sys/kernel/random/boot_id")
    refused = lab.ndforge("node", "reboot", node.name, "--yes")
    assert refused.code == 1
    assert f"job {job} of {ADMIN} runs on {node.name}" in refused.err
    assert lab.drain_reason(node) is None

    ok(lab.ndforge("node", "reboot", node.name, "--yes", "--force", *NO_STACK))
    assert node.sh("cat /proc/sys/kernel/random/boot_id") != boot
    assert "Restarts=1" in lab.sh(f"scontrol show job {job}")
    assert lab.drain_reason(node) is None


def test_a_node_that_is_slow_after_a_redeploy_takes_no_job_until_a_reimage_cures_it(lab):
    name = lab.nodes[1].name
    lab.nodes[1].write("/rig/nccl", "network=150")
    report = lab.json("node", "redeploy", name, "--yes")
    assert {each["subject"] for each in report["findings"] if each["status"] == "fail"} == {name}
    lab.nodes[1].run_gate()
    assert lab.drain_reason(lab.machines[name]) == "ndforge hold: failed its test"

    ok(lab.ndforge("node", "reimage", name, "--yes"))
    assert lab.drain_reason(lab.machines[name]) is None
    assert len(list(lab.data.rglob(f"{name}-*.tar.gz"))) == 2
    assert rows(lab)[name]["usable"]


def test_a_secret_reaches_logins_and_jobs_and_no_file_that_a_user_can_read(lab):
    before, token = lab.extension_scripts, "hf_$0 x"
    lab.extension_scripts = lab.todays_extension_scripts(
        environment=Secret(json.dumps({"HF_TOKEN": token})), notifyCommand=Secret("echo T0P-SECRET")
    )
    rig.run_extension(lab.head, lab.extension_scripts["head"])
    ok(lab.ndforge("node", "sync"))
    said = ok(lab.ndforge("exec", "--nodes", "head,1", 'echo "$HF_TOKEN"'))
    assert [line.partition(": ")[2] for line in said.splitlines()] == [token] * 2
    assert ok(lab.shell("ndforge ssh -- srun --mem=0 printenv HF_TOKEN")) == f"{token}\n"
    places = "/etc/ndforge /etc/profile.d /etc/environment /var/lib/ndforge"
    search = f"grep -rlsF -e 'hf_$0' -e T0P-SECRET {places} || true"
    for machine in (lab.head, lab.nodes[0]):  # the head has the command for its alerts
        assert machine.sh(search, ADMIN) == ""
        assert sorted(machine.sh(search).split()) == [
            "/etc/ndforge/secret-environment",
            "/etc/ndforge/secret-settings.json",
        ]

    lab.extension_scripts = before
    rig.run_extension(lab.head, before["head"])
    ok(lab.ndforge("node", "sync"))
    assert lab.nodes[0].sh(search) == ""


def test_a_removed_key_opens_nothing_once_a_deployment_has_prepared_the_machines(lab, tmp_path):
    key = tmp_path / "eve"
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key], check=True)
    public = key.with_suffix(".pub").read_text().strip()
    lab.up(users=[lab.admin, {"name": "eve", "sshPublicKey": public, "sudo": True}])
    ok(lab.ndforge("node", "sync"))
    lab.sh(f"mkdir -p ~/.ssh; echo '{public}' >>~/.ssh/authorized_keys")

    def doors():
        ssh = f"ssh -F /dev/null -i {key} -o BatchMode=yes -o IdentitiesOnly=yes"
        ssh += " -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
        tries = [
            f"{user}@{each.address}"
            for user in ("eve", ADMIN)
            for each in (lab.head, lab.nodes[-1])
        ]
        return [lab.shell(f"{ssh} {door} true").returncode == 0 for door in tries]

    assert doors() == [True] * 4
    after = spec(**lab.keys | {"users": [lab.admin]})
    with lab.entered(), open_cluster() as cluster:
        assert deployment.prepare_head(after, {}, cluster.azure) == []
        assert deployment.prepare_pool(after, {}, cluster.azure) == []
    assert doors() == [False] * 4
    lab.nodes[-1].sh("ndforge-node setup")  # as at every boot
    assert doors() == [False] * 4
    lab.up(users=[lab.admin])
    ok(lab.ndforge("node", "sync"))
