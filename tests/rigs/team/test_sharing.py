"""A team's project: real git, Pulumi, Azurite and actionlint."""

import contextlib
import json
import os
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest
from ruamel.yaml import YAML

from ndforge.cli import stacks
from ndforge.engine.project import Project
from node.fakes import serving
from rigs import blob
from support import outside
from support.builders import H100, KEY, ndforge
from support.rehearsed import Lab
from support.team import Team

ACTIONLINT = outside.ROOT / ".venv/actionlint/bin"
GIT = "git -c user.name=test -c user.email=test@example.com"


@pytest.fixture
def lab(tmp_path):
    cluster = ("--size", H100, "--nodes", 2, "--region", "eastus", "--ssh-key", KEY)
    team = ("--state", f"{blob.ACCOUNT}/pulumi", "--github-actions")
    assert ndforge("init", tmp_path / "lab", *cluster, *team).code == 0
    return tmp_path / "lab"


def test_a_teammate_finds_the_cluster_and_its_secret_in_blob_storage(lab, tmp_path):
    with contextlib.ExitStack() as held:
        store, team = held.enter_context(blob.azurite()), Team(Lab(lab), held)
        store.container("pulumi")
        person = team.ada
        del person.variables["PULUMI_BACKEND_URL"]
        person.variables |= {
            "AZURE_STORAGE_SAS_TOKEN": blob.sas(),
            "AZURE_STORAGE_DOMAIN": urlsplit(store.endpoint).netloc,
            "AZURE_STORAGE_PROTOCOL": "http",
            "AZURE_STORAGE_IS_LOCAL_EMULATOR": "true",
            "PULUMI_CONFIG_PASSPHRASE": "the team's",
        }
        person.must("pulumi stack init dev")
        person.must("pulumi config set --secret --path ndforge:environment.HF_TOKEN hf_hidden")
        person.must(f"ndforge up --yes && git init -q && git add -A && {GIT} commit -qm lab")

        for own in ("PULUMI_HOME", "XDG_DATA_HOME"):
            person.variables[own] = str(tmp_path / "bob")
        said = person.must(
            "mkdir ../bob && git clone -q . ../bob/lab && cd ../bob/lab && ndforge preview"
        )
        assert "No changes." in said
        assert "hf_hidden" in person.must("cd ../bob/lab && pulumi config -s dev --show-secrets")
        state = store.read("pulumi/.pulumi/stacks/lab/dev.json")
        assert (b"lab-dev-nodes" in state, b"hf_hidden" in state) == (True, False)


class KeyService(BaseHTTPRequestHandler):
    """Vault's transit engine. Key Vault has no emulator, and Pulumi treats the two alike."""

    def do_PUT(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = asked.get("plaintext") or asked["ciphertext"]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": {"ciphertext": text, "plaintext": text}}).encode())

    def log_message(self, *args):
        pass


def test_a_new_stack_takes_the_secrets_provider_that_its_file_names(lab, tmp_path, monkeypatch):
    file = lab / "stacks/Pulumi.dev.yaml"
    file.write_text(f"secretsprovider: hashivault://state\n{file.read_text()}")
    with serving(HTTPServer(("127.0.0.1", 0), KeyService)) as service:
        monkeypatch.setenv("VAULT_SERVER_URL", f"http://127.0.0.1:{service.server_port}")
        monkeypatch.setenv("VAULT_SERVER_TOKEN", "any")
        monkeypatch.setenv("PULUMI_BACKEND_URL", f"file://{tmp_path}")
        stacks.open_stack(Project.find(lab), "dev", create=True)
    settings = Project.find(lab).stack_settings("dev")
    assert (settings["secretsprovider"], "encryptedkey" in settings) == ("hashivault://state", True)


def test_actionlint_and_shellcheck_pass_the_workflow(lab):
    if not ACTIONLINT.exists():
        outside.missing_rig("actionlint is not installed: run `make test-team`")
    variables = os.environ | {"PATH": f"{ACTIONLINT}{os.pathsep}{os.environ['PATH']}"}
    command = ["actionlint", lab / ".github/workflows/ndforge.yml"]
    checked = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout) == (0, "")


@pytest.mark.parametrize(("reviews", "code"), [("approved", 0), ("", 1), ("rejected", 1)])
def test_the_workflow_deploys_only_what_somebody_has_approved(lab, reviews, code):
    workflow = YAML(typ="safe").load(lab / ".github/workflows/ndforge.yml")
    *_, check, deploy = workflow["jobs"]["deploy"]["steps"]
    script = f"gh() {{ echo {reviews}; }}\n{check['run']}"
    assert (subprocess.run(["bash", "-ec", script]).returncode, deploy["run"][:10]) == (
        code,
        "ndforge up",
    )
