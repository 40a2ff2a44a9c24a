"""What the agent tells Prometheus, and what the runner notes of its time."""

import json
import time

import pytest

from ndforge_node.host import ToolExitError, ToolHungError
from ndforge_node.jobs.saves import Save
from ndforge_node.jobs.timesheet import Timesheet
from ndforge_node.monitoring import exposition, gpus, queue, server
from ndforge_node.setup.metrics import prometheus_config
from ndforge_node.site import Monitoring, Site
from node import hardware

SITE = Site(monitoring=Monitoring("lab", usd_per_node_hour=100))


def of_gpus(host):
    return {(it.name, it.labels["gpu"]): it for it in gpus.Gpus(host).samples()}


def test_a_gpu_has_slurms_number_and_its_job_only_while_that_runs(host):
    host.tools["nvidia-smi"] = hardware.gpu_metrics()
    host.write(f"/proc/driver/nvidia/gpus/{hardware.GPUS[6]}/information", "Device Minor: \t 7")
    host.write(f"/proc/driver/nvidia/gpus/{hardware.GPUS[7]}/information", "Device Minor: \t 6")
    host.tools["nvidia-smi"] = host.tools["nvidia-smi"].replace("97", "12", 7)
    gpus.note_owner(host, "41", "bob", "0")
    gpus.note_owner(host, "42", "ada", "6,7")
    host.write("/var/spool/slurmd/lab_dev-01_42.4294967292", "")
    found = of_gpus(host)
    assert found["gpu_busy_ratio", "6"][1:] == (
        0.97,
        {"gpu": "6", "slurm_job": "42", "user": "ada"},
    )
    assert found["gpu_memory_bytes", "0"][1:] == (81559 * 2**20, {"gpu": "0"})


def test_what_a_gpu_does_not_report_is_left_out_and_a_lost_one_hides_no_other(host):
    rows = hardware.gpu_metrics().replace("612.50", "[N/A]").splitlines(keepends=True)[1:]
    lost = "Unable to determine the device handle for GPU0: 0001:00:00.0: Unknown Error\n"
    host.tools["nvidia-smi"] = ToolExitError("nvidia-smi", 15, "".join([lost, *rows]))
    names = [name for name, _ in of_gpus(host)]
    assert (names.count("gpu_busy_ratio"), names.count("gpu_power_watts")) == (7, 0)


def test_a_tool_that_hangs_is_not_started_again_for_a_while(host):
    host.tools["nvidia-smi"] = ToolHungError("no answer")
    reader = gpus.Gpus(host)
    for _ in range(25):
        assert list(reader.samples()) == []
        host.sleep(30)
    assert len(host.commands) == 2


def test_an_amd_gpu_is_read_from_its_drivers_files(host):
    files = {
        "gpu_busy_percent": 88,
        "mem_info_vram_used": 2**36,
        "hwmon/hwmon3/power1_average": 650_000_000,
        "hwmon/hwmon3/temp2_input": 71_000,
        "ras/umc_err_count": "ue: 1\nce: 5",
        "ras/gfx_err_count": "ue: 0\nce: 2",
        "drm/renderD144/dev": "",
    }
    for name, text in files.items():
        host.write(f"/sys/bus/pci/drivers/amdgpu/0002:00:00.0/{name}", text)
    assert {key: it.value for key, it in of_gpus(host).items()} == {
        ("gpu_busy_ratio", "2"): 0.88,
        ("gpu_memory_used_bytes", "2"): 2**36,
        ("gpu_power_watts", "2"): 650,
        ("gpu_temperature_celsius", "2"): 71,
        ("gpu_corrected_errors_total", "2"): 7,
        ("gpu_uncorrected_errors_total", "2"): 1,
    }


def uses(host, states, jobs=()):
    def squeue(*flags):
        mark = flags[-1].rpartition(":")[2]
        return "".join(f"{mark.join(map(str, job))}{mark}\n" for job in jobs)

    rows = (f"n{n}|{it[0]}|10.0.0.{n}|gpu:h100:8(S:0-1)|{it[1]}\n" for n, it in enumerate(states))
    host.tools |= {"sinfo": "".join(rows), "squeue": squeue}
    found = [it for it in queue.samples(host, SITE) if it.name == "gpus" and it.value]
    return {it.labels["use"]: it.value for it in found}


IDLE, MIXED = ("idle", "none"), ("mixed", "none")
BROKEN = ("idle+drain", "ndforge: gpu-xid: Xid 79")
RUNS = (7, "RUNNING", "None", "ada", 1, 5, "cpu=2,gres/gpu=2,gres/gpu:h100=2", "a|b\n9|RUNNING")


def waits(nodes, reason="Resources"):
    return 8, "PENDING", reason, "ada", nodes, "N/A", "gres/gpu=8", ""


@pytest.mark.parametrize(
    ("states", "jobs", "expected"),
    [
        ([MIXED, IDLE, BROKEN], [RUNS], {"job": 2, "idle": 14, "repair": 8}),
        ([("mixed+drain", BROKEN[1])], [RUNS], {"job": 2, "idle": 6}),
        ([IDLE, IDLE, BROKEN], [waits("3-2048")], {"repair": 24}),
        ([IDLE, IDLE, BROKEN], [waits(3, "JobHeldUser"), waits(4)], {"idle": 16, "repair": 8}),
        ([("down+not_responding", "Not responding")], [], {"silent": 8}),
        ([("idle+drain+not_responding", "ndforge hold: paused : Not responding")], [], {}),
    ],
)
def test_each_gpu_has_one_use(host, states, jobs, expected):
    assert uses(host, states, jobs) == expected


def test_a_label_stays_text():
    text = exposition.render([exposition.Sample("gpus", 1767225600, {"of": 'a"}\n\\'})])
    assert text.endswith('ndforge_gpus{of="a\\"}\\n\\\\"} 1767225600\n')


def test_a_hundred_alerts_are_one_message():
    told = []
    alerts = [
        {"status": "firing", "annotations": {"summary": f"n{n}."}, "labels": {}} for n in range(100)
    ]
    notifier = type("Notifier", (), {"send": lambda _, *message, **more: told.append(message)})()
    for each in (alerts, [{"status": "resolved"}]):
        server.tell({"commonLabels": {"alertname": "GateFailed"}, "alerts": each}, notifier)
    assert told == [
        ("alert", "GateFailed: n0. n1. n2. n3. n4. And 95 more."),
        ("alert-over", "GateFailed: it is over."),
    ]


def test_a_password_is_kept_out_of_the_url():
    [target] = prometheus_config("h", "c", "https://7:s%40cret@x.example/push")["remote_write"]
    assert "cret" not in json.dumps(target["url"])
    assert target["basic_auth"] == {"username": "7", "password": "s@cret"}


def test_only_a_pause_at_a_save_counts_as_saving():
    posted, saves, began = [], [None], int(time.time()) + 1
    sheet = Timesheet(posted.append)
    sheet.begin(lambda: saves[-1])
    # Start-up, an evaluation on the CPUs, and then a save.
    for second in (*range(300, 600, 15), *range(900, 1200, 15), *range(1260, 1500, 15)):
        sheet.note_work(began + second, 15)
    saves.append(Save("step-9", 9, (began + 1250) * 10**9))
    sheet.end("crash", began + 1500)
    [attempt] = posted[-1]
    assert attempt[1:] == (began + 300, began + 1250, 60, began + 1500, "crash")
