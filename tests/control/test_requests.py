"""How the output of each request's script is read."""

import json
import subprocess

import pytest

from ndforge.control.activity import ListProcesses, Processes
from ndforge.control.fabric.bench import ReadRack
from ndforge.control.fabric.reservation import ListRepairReservations
from ndforge.control.probe import Probe
from ndforge.control.repairs.evidence import TakeSnapshot
from ndforge.control.slurm import ListJobs, SetState

# As the agent of commit 4399f31 stores it, without facts.
VERDICT = {
    "format": 1,
    "boot_id": "b",
    "uptime": 5,
    "findings": [
        {"id": "ib-pkey", "status": "pass", "subject": "ports", "message": "key 0x8011", "fix": ""}
    ],
}
PROBED = f"""\
Welcome, says a login script
{"0" * 64}  /etc/ndforge/settings.json
==> /var/lib/ndforge/verdict.json <==
{json.dumps(VERDICT)}
==> /proc/sys/kernel/random/boot_id <==
b

==> /proc/uptime <==
9.0 1.0
"""


def test_an_earlier_agents_verdict_holds_but_its_message_gives_no_partition_key():
    reading = Probe().parse(PROBED.encode())
    assert (reading.passes_its_gate, reading.partition_key) == (True, None)
    assert reading.digests == {"/etc/ndforge/settings.json": "0" * 64}
    with_facts = PROBED.replace('"fix": ""', '"fix": "", "facts": {"pkey": "0x8012"}')
    assert Probe().parse(with_facts.encode()).partition_key == "0x8012"


@pytest.mark.parametrize(
    ("before", "after"),
    [('"boot_id": "b"', '"boot_id": "a"'), ("9.0 1.0", "700.0 1.0"), ('"findings"', '"find')],
    ids=["last boot's", "old", "damaged"],
)
def test_a_verdict_that_may_not_hold_is_no_verdict(before, after):
    assert Probe().parse(PROBED.replace(before, after).encode()).gate == []


@pytest.mark.parametrize("request_", [Probe(), TakeSnapshot()])
def test_the_output_of_a_shell_that_runs_no_commands_is_refused(request_):
    with pytest.raises(ValueError):
        request_.parse(b"This account is currently not available.\n")


def test_a_snapshot_loses_what_a_login_script_printed_before_it():
    assert TakeSnapshot().parse(b"Welcome\n\x1f\x8b\x08data") == b"\x1f\x8b\x08data"


@pytest.mark.parametrize(
    ("pgrep", "nvidia_smi", "expected"),
    [
        ("false", "true", Processes()),
        ("echo 7", "echo 4242", Processes(uploads=True, use_gpus=True)),
        ("false", "echo Unable to determine the handle; false", Processes(use_gpus=None)),
    ],
)
def test_the_script_tells_uploads_and_work_on_the_gpus(pgrep, nvidia_smi, expected):
    tools = f"pgrep() {{ {pgrep}; }}; timeout() {{ {nvidia_smi}; }}\n"
    output = subprocess.check_output(["bash", "-c", tools + ListProcesses().script])
    assert ListProcesses().parse(output) == expected


def test_a_reason_reaches_scontrol_as_one_word():
    script = SetState(["a", "b"], "DRAIN", "it's $(loud)").script
    words = subprocess.check_output(
        ["bash", "-c", f'scontrol() {{ printf "%s|" "$@"; }}; {script}']
    )
    assert words == b"update|NodeName=a,b|State=DRAIN|Reason=it's $(loud)|"


def test_jobs_racks_and_reservations_are_read():
    [job] = ListJobs().parse(b"7_1|RUNNING|None|2026-01-01T00:00:00|ada|n[1-2]|\n")
    assert (job.id, job.user, job.hostlist) == ("7_1", "ada", "n[1-2]")
    rack = "aaaaaaaa-0000-0000-0000-000000000000"
    assert ReadRack().parse(f"    Fabric\n        ClusterUUID     : {rack}\n".encode()) == rack
    listed = (
        b"ReservationName=ndforge-repair-1 Duration=3 Nodes=n[1-2] x\nReservationName=ada Nodes=n3"
    )
    assert ListRepairReservations().parse(listed) == {"ndforge-repair-1": {"n1", "n2"}}
