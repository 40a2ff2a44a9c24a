"""The manual's examples run."""

import re
import runpy
import shlex

import pytest
import typer
from ruamel.yaml import YAML

from ndforge import cli
from ndforge.rehearsal.scenario import Scenario
from ndforge.spec import aks_from_config
from ndforge_node.cli import _parser as agents_parser
from support.builders import KEY, ndforge
from support.manual import examples, missing, transcripts
from support.mocks import Deployment
from support.outside import ROOT

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md", *sorted((ROOT / "docs/reference").glob("*.md"))]


def test_the_manual_is_short():
    words = (word for page in MANUAL for word in page.read_text().split())
    assert sum(word != "|" for word in words) <= 24_000


def test_the_reference_is_current():
    pages = runpy.run_path(ROOT / "tools/reference/generate.py")["pages"]()
    written = {name: (ROOT / "docs/reference" / name).read_text() for name in pages}
    assert written == pages, "run `make docs`"


def test_the_python_examples_run(arm):
    program = "\n".join(examples("python.md", "python"))
    deployment = Deployment().run(lambda: exec(program, {}), {"lab:key": KEY})
    assert [len(deployment.all(kind)) for kind in ("VirtualMachineScaleSet", "AgentPool")] == [2, 1]


def test_the_aks_example_has_each_kind_of_pool():
    stack, _ = examples("aks.md", "yaml")
    spec = aks_from_config(YAML(typ="safe").load(stack)["config"], project="lab", stack="dev")
    assert [pool.kind for pool in spec.gpu_pools] == ["whole", "single", "mixed"]


def test_the_example_scenario_uses_every_key():
    scenario = Scenario.load(ROOT / "docs/examples/scenario.yaml")
    assert scenario.model_fields_set == Scenario.model_fields.keys()


@pytest.mark.parametrize("page", ["planning.md", "planning-hardware.md"])
def test_the_planners_answer_as_their_pages_show(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert transcripts(page)
    for command, lines in transcripts(page):
        answer = ndforge(*shlex.split(command)[1:])
        assert not missing(lines, answer.err + answer.out), answer.out


def test_the_readme_shows_steps_of_the_walk_that_the_end_to_end_test_takes():
    walk = iter(transcripts("getting-started.md"))
    for command, lines in transcripts("../README.md"):
        assert any(command == step and set(lines) <= set(shown) for step, shown in walk), command


def commands_in(page):
    """Those in blocks are whole. One in a sentence may leave out what it needs."""
    text = page.read_text().replace("\\\n", " ")
    blocks = "".join(re.findall(r"(?s)```sh\n(.*?)```", text))
    whole = re.findall(r"(?m)(?:^|&& |\| )(ndforge(?:-node)? [^#&|>\n]*)", blocks)
    partial = re.findall(r"`(ndforge [^`]*)`", text)
    return [(line, line in whole) for line in dict.fromkeys(whole + partial) if "..." not in line]


@pytest.fixture(scope="module")
def top():
    return typer.main.get_command(cli.application())


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_every_other_command_and_flag_exists(page, top):
    for line, is_whole in commands_in(page):
        program, *words = shlex.split(line)
        if program == "ndforge-node":
            assert agents_parser(words).parse_args(words).run
            continue
        command = top
        while words and words[0] in getattr(command, "commands", ()):
            command = command.commands[words.pop(0)]
        if is_whole:
            assert command.make_context(line, words).command.callback, line
        else:
            flags = {flag for each in command.params for flag in each.opts} | {"--"}
            unknown = [word for word in words if word not in flags]
            is_group = hasattr(command, "commands")
            assert [word for word in unknown if is_group or word.startswith("-")] == [], line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r'(?:\]\(|src=")(?!http)([^#)"]*)#?([^)"]*)', page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [each.lower().replace(" ", "-") for each in headings], (path, anchor)
