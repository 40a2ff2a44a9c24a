import ast
import base64
import gzip
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from ndforge.errors import InputError
from ndforge.machine.archive import strip_source
from ndforge.machine.extra import first_boot_digest
from ndforge.machine.payload import encode, head_custom_data, node_custom_data
from ndforge_node.settings import Hardware, Settings
from node import hardware
from node.fakes import FakeImds, event, eventually, serving
from support.outside import ROOT, missing_rig

SETTINGS = Settings(Hardware("Standard_ND96isr_H100_v5", "nvidia", 8, 8, 400, 8), "/nvme", "save")
ENVIRONMENT = {"NCCL_IB_HCA": "mlx5_ib", "NCCL_PXN_DISABLE": "1"}
EXTRA = """\
#cloud-config
bootcmd: [echo early]
packages: [htop]
package_update: yes
write_files:
  - {path: /etc/motd, content: "no", permissions: "0644"}
runcmd:
  - echo mine
"""


def node(extra=None, environment=ENVIRONMENT):
    return node_custom_data(SETTINGS, environment, extra)


def parse(data):
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)  # as cloud-init reads it
    return yaml.load(gzip.decompress(data))


def run(*argv, **options):
    return subprocess.run(argv, capture_output=True, text=True, timeout=120, **options)


def first_boot(data, root, python=sys.executable):
    """Do what cloud-init would, below `root` and without systemctl."""

    def move(text):
        text = re.sub(r"/(etc|opt|usr/local)/", lambda path: f"{root}{path[0]}", text)
        return text.replace("/usr/bin/python3", python)

    config = parse(data)
    (root / "etc/systemd/system").mkdir(parents=True)
    for entry in config["write_files"]:
        file = Path(move(entry["path"]))
        file.parent.mkdir(parents=True, exist_ok=True)
        if entry.get("encoding") == "b64":
            file.write_bytes(base64.b64decode(entry["content"], validate=True))
        else:
            file.write_text(move(entry["content"]))
        file.chmod(int(entry["permissions"], 8))
    for command in config["runcmd"]:
        if command[0] != "systemctl":
            run(*map(move, command), check=True)


def tool(name):
    return shutil.which(name) or missing_rig(f"{name} is not installed")


@pytest.fixture
def python39():
    python = os.environ.get("NDFORGE_TEST_PYTHON39") or shutil.which("python3.9")
    if not python or not run(python, "--version").stdout.startswith("Python 3.9."):
        missing_rig("no Python 3.9: put python3.9 on PATH, or set NDFORGE_TEST_PYTHON39")
    return python


def test_another_clock_and_hash_seed_give_the_same_bytes_without_importing_an_sdk():
    program = f"""
import sys, time
time.time = lambda: 2e9
from ndforge_node.rules import Rules
from ndforge.customdata import encode, node_custom_data
from ndforge_node.settings import Hardware, Settings
print(encode(node_custom_data({SETTINGS}, {dict(reversed(ENVIRONMENT.items()))}, {EXTRA!r})))
assert not {{"pulumi", "azure"}} & set(sys.modules)
"""
    for seed in ("1", "2"):
        again = run(sys.executable, "-c", program, env={**os.environ, "PYTHONHASHSEED": seed})
        assert (again.stdout.strip(), again.stderr) == (encode(node(EXTRA)), "")


def test_the_gzip_header_names_no_time_and_no_operating_system():
    assert node()[:10] == b"\x1f\x8b\x08\0\0\0\0\0\x02\xff"


def test_ours_leaves_room_for_the_users_own():
    assert len(node()) < 48 * 1024


def test_azures_limit_is_exact():
    assert base64.b64decode(encode(bytes(65_535))) == bytes(65_535)
    with pytest.raises(InputError, match="65,536 bytes") as error:
        encode(bytes(65_536))
    assert "ndforge:cloudInit" in error.value.fix


def test_stripping_keeps_code_strings_and_line_numbers():
    source = '''\
"""Module,
déjà vu."""
# comment
from a import B, C
def f(x: B = C) -> B | None:
    """Only a docstring."""  # it's a comment
y: str = f"{f(1)!r:>{2}}, # kept"  # comment
z = (
    "# kept"
)
"a".join(y)
'''
    assert strip_source(source).splitlines() == [
        *('""', "", "", "from a import C", "def f(x=C):", '    ""'),
        *('y:int=f"{f(1)!r:>{2}}, # kept"', "z=(", '    "# kept"', ")", '"a".join(y)'),
    ]


def what_runs(source):
    """By another route than the product's: on the tree, and not on the text."""
    tree = ast.parse(source)
    for each in ast.walk(tree):
        if isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant):
            each.value.value = ""
        elif isinstance(each, ast.AnnAssign):
            each.annotation = ast.Name("int", ast.Load())
        elif isinstance(each, ast.arg | ast.FunctionDef):
            each.annotation = each.returns = None
    used = {each.id for each in ast.walk(tree) if isinstance(each, ast.Name)}
    imports = [each for each in tree.body if isinstance(each, ast.ImportFrom)]
    for each in imports:
        each.names = [name for name in each.names if (name.asname or name.name) in used]
    tree.body = [each for each in tree.body if each not in imports or each.names]
    numbers = {}
    for each in ast.walk(tree):
        if isinstance(each, ast.Name) and each.id.startswith("_") and each.id.isupper():
            each.id = f"_{numbers.setdefault(each.id, len(numbers))}"
    return ast.dump(tree)


def test_stripping_changes_nothing_that_runs_in_the_agent():
    for file in (ROOT / "cloud-init").rglob("*.py"):
        source = file.read_text()
        stripped = strip_source(source)
        assert what_runs(stripped) == what_runs(source), file
        assert stripped.count("\n") == source.count("\n")


@pytest.mark.parametrize(
    "render",
    [node, lambda: node(EXTRA), lambda: node("#!/bin/sh\n"), lambda: head_custom_data({})],
    ids=["node", "with cloud-config", "with script", "head"],
)
def test_cloud_inits_own_schema_check_passes(render, tmp_path):
    file = tmp_path / "user-data"
    file.write_bytes(gzip.decompress(render()))
    result = run(tool("cloud-init"), "schema", "--config-file", file)
    assert result.returncode == 0, result.stdout + result.stderr


def test_no_top_level_key_is_misspelt():
    """The schema check lets an unknown one through."""
    assert set(parse(head_custom_data({}))) == {"write_files", "runcmd"}
    assert set(parse(node())) == {"bootcmd", "write_files", "runcmd"}


def test_a_size_with_no_local_disks_keeps_its_scratch_path_writable():
    diskless = replace(SETTINGS, hardware=replace(SETTINGS.hardware, nvme_disks=0))
    assert "bootcmd" not in parse(node_custom_data(diskless, {}))


def test_the_unpacked_agent_runs_on_a_bare_python_39(python39, tmp_path):
    first_boot(node(), tmp_path, python39)
    hardware.write_h100(tmp_path / "h100")
    (tmp_path / "h100/proc/self").mkdir(parents=True)
    (tmp_path / "h100/proc/self/mounts").write_text("/dev/md127 /nvme xfs rw 0 0\n")
    tools = tmp_path / "tools"
    tools.mkdir()
    outputs = {("dmesg",): "ok", ("journalctl",): ""} | hardware.h100_tools()
    for name, *arguments in outputs:
        with (tools / name).open("a") as script:
            output = shlex.quote(outputs[name, *arguments])
            script.write(f'#!/bin/sh\ncase "$*" in "{" ".join(arguments)}"*) echo {output}; esac\n')
        (tools / name).chmod(0o755)
    with serving(FakeImds()) as imds:
        result = run(
            *(python39, "-I", "-S", tmp_path / "usr/local/bin/ndforge-node", "gate", "--json"),
            *("--settings", tmp_path / "etc/ndforge/settings.json", "--root", tmp_path / "h100"),
            *("--imds", imds.url, "--state-dir", tmp_path / "state"),
            *("--record", "--boot-wait", "0"),
            env={"PATH": str(tools)},
        )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "8 found, 8 expected" in [f["message"] for f in json.loads(result.stdout)["findings"]]


def test_the_unpacked_watcher_runs_on_a_bare_python_39(python39, tmp_path):
    first_boot(node(), tmp_path, python39)
    with serving(FakeImds()) as imds:
        imds.events = [event()]
        command = [python39, "-I", "-S", tmp_path / "usr/local/bin/ndforge-node", "watch"]
        command += ["--settings", tmp_path / "etc/ndforge/settings.json", "--imds", imds.url]
        command += ["--state-dir", tmp_path / "state", "--hook", "true", "--approve"]
        with subprocess.Popen(command) as watcher:
            try:
                eventually(lambda: imds.approved or watcher.poll() is not None)
            finally:
                watcher.terminate()
    assert imds.approved == ["AAAA-1"]


def test_the_node_reads_the_settings_it_was_given(tmp_path):
    first_boot(node(), tmp_path)
    assert Settings.load(tmp_path / "etc/ndforge/settings.json") == SETTINGS


def test_the_head_has_the_command_and_no_service(tmp_path):
    first_boot(head_custom_data(ENVIRONMENT), tmp_path)
    launcher = tmp_path / "usr/local/bin/ndforge-node"
    assert "gate" in run(sys.executable, "-I", "-S", launcher, "--help").stdout
    assert "systemctl" not in str(parse(head_custom_data(ENVIRONMENT))["runcmd"])


def test_every_installable_unit_is_enabled_and_started(tmp_path):
    first_boot(node(), tmp_path)
    units = (tmp_path / "etc/systemd/system").iterdir()
    installable = {unit.name for unit in units if "[Install]" in unit.read_text()}
    steps = parse(node_custom_data(SETTINGS, {}, None, {"/etc/ndforge/site.json": "{}"}))["runcmd"]
    for verbs in ({"enable"}, {"start", "--now"}):
        commands = [c for c in steps if c[0] == "systemctl" and verbs & set(c)]
        assert {word for c in commands for word in c if word.startswith("ndforge")} == installable


def test_systemd_accepts_the_units(tmp_path):
    first_boot(node(), tmp_path)
    units = list((tmp_path / "etc/systemd/system").iterdir())
    for unit in units:
        unit.write_text(unit.read_text().replace("/usr/local/", f"{tmp_path}/usr/local/"))
    result = run(tool("systemd-analyze"), "verify", *units)
    # A misspelt key is only a warning.
    assert (result.returncode, "ndforge" in result.stderr) == (0, False), result.stderr


@pytest.mark.parametrize("file", ["profile.d/ndforge.sh", "environment", "ndforge/environment"])
def test_environment_values_stay_text(tmp_path, file):
    value = 'a "b" $(echo c) `echo d` $HOME \\n;&'
    first_boot(head_custom_data({"VALUE": value}), tmp_path)
    assert run("sh", "-c", f'. {tmp_path}/etc/{file}; printf %s "$VALUE"').stdout == value


@pytest.mark.parametrize("environment", [{"A B": ""}, {"A": "x\ny"}, {"A": "it's"}, {"A": "x#y"}])
def test_an_environment_that_would_arrive_changed_is_refused(environment):
    with pytest.raises(InputError):
        node(environment=environment)


def test_the_users_lists_follow_ours_and_their_values_keep_their_types():
    ours = parse(node())
    ours["write_files"][-1]["content"] = first_boot_digest(EXTRA, SETTINGS.scratch_path)
    assert parse(node(EXTRA)) == {
        "bootcmd": [*ours["bootcmd"], "echo early"],
        "packages": ["htop"],
        "package_update": True,
        "write_files": [
            *ours["write_files"],
            {"path": "/etc/motd", "content": "no", "permissions": "0644"},
        ],
        "runcmd": [*ours["runcmd"], "echo mine"],
    }


@pytest.mark.parametrize("extra", ["#cloud-config", "#cloud-config\nruncmd:\nwrite_files: []"])
def test_empty_lists_displace_nothing(extra):
    assert node(extra) == node()


def test_only_a_change_in_what_the_first_boot_does_asks_for_a_reimage():
    same = [EXTRA, f"{EXTRA}# a note\n", EXTRA.replace("\n", "\r\n")]
    other = [
        EXTRA.replace("htop", "btop"),
        "#!/bin/sh\ntrue",
        "#cloud-config\nday: 2026-01-01",
        None,
    ]
    assert len({first_boot_digest(each, "/scratch") for each in same}) == 1
    assert len({first_boot_digest(each, "/scratch") for each in (EXTRA, *other)}) == 5


def test_a_script_saved_on_windows_runs_after_our_steps(tmp_path):
    script = "\ufeff#!/bin/sh\r\nls /etc/systemd/system > /opt/seen\r\n"
    first_boot(node(script), tmp_path)
    assert "ndforge-gate.timer" in (tmp_path / "opt/seen").read_text()


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ("runcmd: [a]", "neither a cloud-config nor a script"),
        ("#cloud-config-archive\n- a", "neither a cloud-config nor a script"),
        ("#cloud-config\na: 1\nb: c: d", "not valid YAML: line 3"),
        ("#cloud-config\nruncmd: [a]\nruncmd: [b]", "duplicate key"),
        ("#cloud-config\n- a", "not a mapping"),
        ("#cloud-config\nruncmd: echo", "runcmd in ndforge:cloudInit is not a list"),
        ("#cloud-config\nwrite_files: [a]", "has no path"),
        ("#cloud-config\nwrite_files: [{path: /etc//environment}]", "overwrite /etc/environment"),
        ("#cloud-config\ncloud_final_modules: []", "could switch off"),
    ],
)
def test_unusable_cloud_init_gives_a_cause_and_a_fix(extra, cause):
    with pytest.raises(InputError, match=cause) as error:
        node(extra)
    assert error.value.fix
