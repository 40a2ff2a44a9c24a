"""`ndforge diagnose` as users run it, on synthetic files."""

import json
import subprocess
import sys

import pytest

from diagnose.pastes import ibstat, xid
from ndforge.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, text in {"good": ibstat(ports=7), "bad": xid(79), "empty": ""}.items():
        (tmp_path / name).write_text(text)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["ndforge", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        ("good", 0, "Verdict: pass"),
        ("good --size nd96isr_h100_v5", 1, "7 found, 8 expected"),
        ("good empty", 3, "it is empty"),
        ("bad empty", 1, "GPU 000b:00:00.0: the kernel logged Xid 79 [gpu-xid, reboot]"),
        ("absent", 2, "cannot read absent"),
        (".", 2, "cannot read ."),
        ("good --size h100", 2, "did you mean"),
        ("good --nodes 0", 2, "--nodes is 0"),
        ("", 2, "FILE"),
    ],
)
def test_exit_codes(run, arguments, code, said):
    status, output = run(f"diagnose {arguments}")
    assert status == code
    assert said in output


def test_json_says_which_file_each_finding_is_from(run):
    report = json.loads(run("diagnose good --json bad")[1])
    assert report["status"] == "fail"
    assert [(f["file"], f["action"]) for f in report["findings"]] == [
        ("good", "ignore"),
        ("bad", "reboot"),
    ]
    assert report["files"][1] == {"file": "bad", "status": "fail", "kinds": ["kernel log"]}


def test_it_is_in_the_list_of_commands(run):
    assert "diagnose" in run("--help")[1]


def test_it_reads_stdin_without_the_heavy_imports():
    command = [sys.executable, "-X", "importtime", "-m", "ndforge", "diagnose", "-"]
    done = subprocess.run(command, input=xid(79), capture_output=True, text=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "Xid 79" in done.stdout) == (1, True)
    assert "typer" in imported
    assert not imported & {"pulumi", "azure", "ndforge.spec"}
