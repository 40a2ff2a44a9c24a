"""Write a new project, or the policy pack alone, from `templates/`."""

import itertools
import json
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from string import Template

from ndforge import catalogue, yamltext
from ndforge.errors import InputError
from ndforge.machine import payload
from ndforge.scaffold import environment
from ndforge.spec import NAMESPACE, PoolSpec, from_config, is_aks

FIRST_STACK = "dev"
_SCRIPT = "train.sbatch"
_PRIVATE = " --trainer private"


class _AtTemplate(Template):
    delimiter = "@@"  # scripts and workflows are full of $


def canonical_config(given: Mapping[str, object], *, project: str, stack: str) -> dict[str, object]:
    """Stack config from checked values. A key file becomes its text, so it works anywhere."""
    config = {f"{NAMESPACE}:{k}": value for k, value in given.items() if value not in (None, "")}
    spec = from_config(config, project=project, stack=stack, base=Path.cwd())
    payload.check(spec)
    catalogue.require_region(spec.region)
    canonical = spec.model_dump(mode="json", by_alias=True)
    return {key: canonical[key.partition(":")[2]] for key in config}


def write_project(
    folder: Path, name: str, config: Mapping[str, object], stack: str = FIRST_STACK
) -> None:
    jobs, readme = {}, "README.aks.md"
    if not is_aks(config):
        spec = from_config(config, project=name, stack=stack, base=folder)
        jobs, readme = job_files(spec), "README.md"
    _write_new(
        folder,
        {
            "Pulumi.yaml": _template("Pulumi.yaml", name=json.dumps(name)),
            "README.md": _template(readme, name=name, stack=stack),
            ".gitignore": _template("gitignore"),
            "stacks/__main__.py": _template("program.py"),
            f"stacks/Pulumi.{stack}.yaml": yamltext.dumps({"config": dict(config)}),
            **{f"jobs/{path}": text for path, text in jobs.items()},
            **{f"policies/{path}": text for path, text in _policy_pack("../.venv").items()},
        },
    )


def job_files(spec: PoolSpec) -> dict[str, str]:
    """The batch template, filled in for the cluster, and the example."""
    example = {name: _text(name) for name in ("train.py", "requirements.txt")}
    return {_SCRIPT: _batch_script(spec, private=False), **example}


def refresh_batch_script(jobs: Path, spec: PoolSpec) -> Path | None:
    """Write today's script. Returns where the one that was there is kept, if it differed."""
    script, kept = jobs / _SCRIPT, None
    try:
        old = script.read_text("utf-8", "replace") if script.exists() else ""
        # Its trainer saves on each node's own disk, and must go on doing so.
        private = "CHECKPOINT_DIR=$work" in old or f"{_PRIVATE} " in old
        new = _batch_script(spec, private=private)
        if old and old != new:
            names = (jobs / f"{_SCRIPT}.{number}" for number in itertools.count(1))
            kept = script.rename(next(name for name in names if not name.exists()))
        jobs.mkdir(exist_ok=True)
        script.write_text(new, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {script}: {error.strerror}", fix="allow that") from None
    return kept


def _batch_script(spec: PoolSpec, *, private: bool) -> str:
    size = spec.hardware
    return _AtTemplate(_text(_SCRIPT)).substitute(
        nodes=max(spec.nodes, 1),
        gpus=size.gpus,
        cpus=size.vcpus,
        image=size.pytorch_image,
        options=_PRIVATE if private else "",
        example="train.py" if private else "--requirements requirements.txt train.py",
    )


def export_policy_pack(folder: Path) -> None:
    _write_new(folder, _policy_pack(".venv") | {".gitignore": _template("gitignore")})


def write_workflow(folder: Path, stack: str) -> Path:
    steps = _AtTemplate(_text("workflow-steps.yml")).substitute(stack=json.dumps(stack))
    path, text = ".github/workflows/ndforge.yml", _AtTemplate(_text("workflow.yml"))
    _write_new(folder, {path: text.substitute(steps=steps.rstrip())})
    return folder / path


def _policy_pack(virtualenv: str) -> dict[str, str]:
    return {
        "PulumiPolicy.yaml": _template("PulumiPolicy.yaml", virtualenv=virtualenv),
        "__main__.py": _template("pack.py"),
    }


def _template(file: str, /, **values: str) -> str:
    return Template(_text(file)).substitute(values)


def _text(file: str) -> str:
    return files("ndforge").joinpath("templates", f"{file}.in").read_text(encoding="utf-8")


def _write_new(folder: Path, contents: Mapping[str, str]) -> None:
    """Nothing is overwritten. A README or .gitignore that is there is kept."""
    optional = {"README.md", ".gitignore"}
    taken = [path for path in contents if (folder / path).exists()]
    if clashes := [path for path in taken if path not in optional]:
        raise InputError(f"{folder} already has {', '.join(clashes)}", fix="choose another folder")
    try:
        for path in contents.keys() - set(taken):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(contents[path], encoding="utf-8")
        environment.pin(folder)
        environment.link(folder)
    except OSError as error:
        raise InputError(
            f"cannot write in {folder}: {error.strerror}", fix="choose another folder"
        ) from None
