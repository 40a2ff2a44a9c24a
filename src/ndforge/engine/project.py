"""A Pulumi project on disk, and its stacks' config files."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from ndforge import yamltext
from ndforge.errors import InputError
from ndforge.textfiles import read_text

_PROJECT_FILES = ("Pulumi.yaml", "Pulumi.yml")
_EXACT_DIGITS = 15  # of a float
STORAGE_ONLY_VARIABLE = "NDFORGE_STORAGE_ONLY"  # tells the stock program of `up --storage-only`


def find_root(start: Path) -> Path | None:
    """The nearest folder with a Pulumi.yaml, at or above `start`."""
    return next((folder for folder in (start, *start.parents) if _project_file(folder)), None)


def _project_file(folder: Path) -> Path | None:
    return next((folder / name for name in _PROJECT_FILES if (folder / name).is_file()), None)


def load_yaml(path: Path, *, as_text: bool = False) -> dict[str, Any]:
    try:
        document = yamltext.load(
            read_text(path), YAML(typ="base" if as_text else "safe", pure=True)
        )
    except YAMLError as error:
        raise InputError(
            yamltext.problem(path, error),
            fix="indent with spaces, write each key once, and quote values with : or # in them",
        ) from None
    if not isinstance(document, dict | None):
        raise InputError(f"{path} is not a map of settings", fix="write `key: value` lines")
    return document or {}


@dataclass(frozen=True)
class Project:
    root: Path
    settings: dict[str, Any]

    @classmethod
    def find(cls, start: Path) -> "Project":
        root = find_root(start)
        file = _project_file(root) if root else None
        if file is None:
            raise InputError(
                f"there is no Pulumi.yaml in {start} or above it",
                fix="go to your project's folder, or make one with `ndforge init`",
            )
        return cls(file.parent, load_yaml(file))

    @property
    def file(self) -> Path:
        return _project_file(self.root) or self.root / _PROJECT_FILES[0]

    @property
    def backend(self) -> str | None:
        return (self.settings.get("backend") or {}).get("url")

    @property
    def name(self) -> str:
        return str(self.settings.get("name", self.root.name))

    @property
    def stack_folder(self) -> Path:
        return self.root / str(self.settings.get("stackConfigDir", "."))

    def stack_files(self) -> dict[str, Path]:
        paths = sorted(self.stack_folder.glob("Pulumi.*"))
        matches = ((re.fullmatch(r"Pulumi\.(.+)\.ya?ml", path.name), path) for path in paths)
        return {match[1]: path for match, path in matches if match}

    def choose_stack(self, stack: str | None) -> str:
        """The named stack, or the only one. It needs a config file: a typo must not create one."""
        known = list(self.stack_files())
        if stack is None and len(known) == 1:
            return known[0]
        if stack is not None and short_name(stack) in known:
            return stack
        missing = self.stack_folder / f"Pulumi.{short_name(stack or 'NAME')}.yaml"
        raise InputError(
            f"there is no {missing}" if stack or not known else "this project has several stacks",
            fix=f"pass -s with one of: {', '.join(known)}" if known else "write that file",
        )

    def stack_settings(self, stack: str) -> dict[str, Any]:
        return load_yaml(self.stack_files()[short_name(stack)])

    def config(self, stack: str) -> dict[str, Any]:
        """The stack's config over the project's, as Pulumi merges them. Secrets stay encrypted."""
        shared = {
            key: value.get("value", value.get("default", value))
            if isinstance(value, dict)
            else value
            for key, value in self._config_in(self.settings).items()
        }
        return shared | self._config_in(self.stack_settings(stack))

    def refuse_mangled_values(self, stack: str, keys: Iterable[str]) -> None:
        """In these maps of text, Pulumi would turn 0012 into 10, and add a time to a date."""
        path = self.stack_files()[short_name(stack)]
        read, typed = (self._config_in(load_yaml(path, as_text=raw)) for raw in (False, True))
        for key in keys:
            for name, value in read[key].items() if isinstance(read.get(key), dict) else ():
                text = str(typed[key].get(str(name), value))
                exact = text == str(value) and len(text) <= _EXACT_DIGITS
                if isinstance(value, date) or (type(value) in (int, float) and not exact):
                    kind = "date" if isinstance(value, date) else "number"
                    raise InputError(
                        f"{name} in {key} is {text}, which Pulumi would change as a {kind}",
                        fix=f'quote it: {name}: "{text}"',
                    )

    def _config_in(self, settings: dict[str, Any]) -> dict[str, Any]:
        config = settings.get("config") or {}
        if not isinstance(config, dict):
            raise InputError(
                "`config` is not a map", fix="write indented lines like `ndforge:nodes: 2` under it"
            )
        return {k if ":" in str(k) else f"{self.name}:{k}": v for k, v in config.items()}


def is_secret(value: object) -> bool:
    """Whether a config value is, or holds, one that Pulumi has encrypted."""
    if isinstance(value, dict):
        return set(value) == {"secure"} or any(map(is_secret, value.values()))
    return isinstance(value, list) and any(map(is_secret, value))


def short_name(stack: str) -> str:
    """`org/project/dev` keeps its config in Pulumi.dev.yaml."""
    return stack.rpartition("/")[2]
