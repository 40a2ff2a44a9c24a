"""A project and a backend that last only as long as one smoke test's cluster."""

import contextlib
import fcntl
import secrets
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ndforge import scaffold
from ndforge.arm.login import variable_of
from ndforge.engine.backend import LocalBackend
from ndforge.engine.project import Project
from ndforge.engine.stack import Stack
from ndforge.spec import NAMESPACE
from ndforge.spec.fields import Secret, plain_key
from ndforge.values import from_json

STACK = "smoke"
_PROVIDER = "azure-native:"
_LEFT_OUT = (
    "name",
    "nodes",
    "homeGb",
    "allowRebuild",
    "allowShrinkTo",
    "notifyCommand",
    "metricsRemoteWrite",
    "autoRepair",
)
_LEFT_OUT_IF_SECRET = ("environment", "checkpointHook", "cloudInit")
_NAMING_FILES = ("sshPublicKey", "cloudInit", "users")


def config_like(config: Mapping[str, Any], root: Path, nodes: int) -> dict[str, Any]:
    """The config of a stack in `root`, for a cluster of another name. It holds no secret."""
    copied = {}
    for key, value in config.items():
        is_secret = isinstance(value, Secret)
        if key.startswith(_PROVIDER) and not is_secret:
            copied[key] = value
        elif key.startswith(f"{NAMESPACE}:"):
            if _is_one_of(key, *_LEFT_OUT, *(_LEFT_OUT_IF_SECRET if is_secret else ())):
                continue
            plain = from_json(value[:]) if is_secret else value
            copied[key] = _anchored(plain, root) if _is_one_of(key, *_NAMING_FILES) else plain
    own = {"name": f"smoke-{secrets.token_hex(3)}", "nodes": nodes}
    return copied | {f"{NAMESPACE}:{key}": value for key, value in own.items()}


def login_variables(config: Mapping[str, Any]) -> dict[str, str]:
    """The provider's secret settings, which so need not be written down."""
    return {
        variable_of(key.removeprefix(_PROVIDER)): value
        for key, value in config.items()
        if key.startswith(_PROVIDER) and isinstance(value, Secret)
    }


@dataclass(frozen=True)
class Throwaway:
    root: Path

    @classmethod
    def new(cls, config: Mapping[str, Any]) -> "Throwaway":
        root = _parent() / config[f"{NAMESPACE}:name"]
        root.mkdir(mode=0o700, parents=True)
        scaffold.write_project(root, "smoke", config, STACK)
        return cls(root)

    @classmethod
    def all(cls) -> list["Throwaway"]:
        return [cls(file.parent.parent) for file in sorted(_parent().glob("*/state/state"))]

    @contextlib.contextmanager
    def alone(self) -> Iterator[bool]:
        """Whether no other process is using it."""
        with (self.root / "Pulumi.yaml").open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield False
            else:
                yield True

    def open(self) -> Stack:
        variables = LocalBackend(self.root / "state").environment()
        return Stack(Project.find(self.root), STACK, variables, create=True)

    def delete(self) -> None:
        shutil.rmtree(self.root)


def _parent() -> Path:
    return LocalBackend.of_user().folder.absolute() / "smoke-tests"


def _is_one_of(key: str, *names: str) -> bool:
    return plain_key(key) in {plain_key(f"{NAMESPACE}:{name}") for name in names}


def _anchored(value: Any, root: Path) -> Any:
    """With the paths of files made absolute."""
    if isinstance(value, dict):
        return {k: v if k == "name" else _anchored(v, root) for k, v in value.items()}
    if isinstance(value, list):
        return [_anchored(each, root) for each in value]
    with contextlib.suppress(OSError, ValueError):  # text that is too long for a path
        if isinstance(value, str) and (root / value).is_file():
            return str(root / value)
    return value
