"""The manual's examples run."""

import re
import shlex

import pytest
from ruamel.yaml import YAML

from ndforge.rehearsal.scenario import Scenario
from ndforge.spec import aks_from_config
from support.builders import KEY, ndforge
from support.manual import examples, missing, transcripts
from support.mocks import Deployment
from support.outside import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_component_examples_deploy(arm):
    program = "\n".join(examples("components.md", "python"))
    deployment = Deployment().run(lambda: exec(program, {}), {"lab:key": KEY})
    assert len(deployment.all("VirtualMachineScaleSet")) == 2


def test_the_aks_examples_deploy(arm):
    [program], [stack, _] = examples("aks.md", "python"), examples("aks.md", "yaml")
    assert len(Deployment().run(lambda: exec(program, {})).all("AgentPool")) == 1
    spec = aks_from_config(YAML(typ="safe").load(stack)["config"], project="lab", stack="dev")
    assert [pool.kind for pool in spec.gpu_pools] == ["whole", "single", "mixed"]


def test_the_example_scenario_uses_every_key(tmp_path):
    [text] = examples("rehearsal.md", "yaml")
    (tmp_path / "s.yaml").write_text(text)
    assert Scenario.load(tmp_path / "s.yaml").model_fields_set == Scenario.model_fields.keys()


@pytest.mark.parametrize("page", sorted(path.name for path in ROOT.glob("docs/plan*.md")))
def test_the_planners_answer_as_their_pages_show(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    shown, programs = transcripts(page), examples(page, "python")
    assert shown or programs or page == "plan-train.md"  # whose example is the walkthrough
    for command, lines in shown:
        answer = ndforge(*shlex.split(command)[1:])
        assert not missing(lines, answer.err + answer.out), command
    for program in programs:
        exec(program, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / path if path else page).read_text()
        headings = [h.lower().replace(" ", "-") for h in re.findall(r"(?m)^#+ (.*)", text)]
        assert not anchor or anchor in headings, f"{path}#{anchor}"
