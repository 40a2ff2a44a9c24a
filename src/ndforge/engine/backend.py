"""Where Pulumi keeps state: the user's own login if there is one, else a local folder."""

import json
import os
import re
import secrets
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from ndforge.arm.properties import dig
from ndforge.engine.project import Project, short_name
from ndforge.errors import InputError

_PASSPHRASE_VARIABLES = ("PULUMI_CONFIG_PASSPHRASE", "PULUMI_CONFIG_PASSPHRASE_FILE")
_PULUMI_CLOUD = "https://api.pulumi.com"


@dataclass(frozen=True)
class LocalBackend:
    """Outside the project, where neither `git clean` nor a fresh checkout can lose it."""

    folder: Path

    @classmethod
    def of_user(cls) -> "LocalBackend":
        data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
        return cls(Path(data) / "ndforge")

    @property
    def state(self) -> Path:
        return self.folder / "state"

    @property
    def passphrase_file(self) -> Path:
        return self.folder / "passphrase"

    def holds(self, project: Project, stack: str) -> bool:
        """Whether the stack has anything deployed here. An empty one must not hide a login."""
        file = self.state / ".pulumi" / "stacks" / project.name / f"{short_name(stack)}.json"
        try:
            resources = dig(json.loads(file.read_bytes()), "checkpoint.latest.resources")
        except FileNotFoundError:
            return False
        except ValueError:
            return True  # Pulumi says what is wrong with it
        return any(resource.get("id") for resource in resources or ())

    def environment(self) -> dict[str, str]:
        """The variables that select it. A passphrase that the user has set is kept."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.state.mkdir(exist_ok=True)
        variables = {"PULUMI_BACKEND_URL": folder_url(self.state)}
        if has_passphrase():
            return variables
        if not self.passphrase_file.exists():
            if any(self.state.glob(".pulumi/stacks/**/*.json")):
                raise InputError(
                    f"the passphrase of the stacks in {self.state} is missing",
                    fix=f"restore {self.passphrase_file} too, or set PULUMI_CONFIG_PASSPHRASE",
                )
            self.passphrase_file.touch(mode=0o600)
            self.passphrase_file.write_text(secrets.token_urlsafe(32), encoding="utf-8")
        return variables | {"PULUMI_CONFIG_PASSPHRASE_FILE": str(self.passphrase_file)}


def folder_url(folder: Path) -> str:
    """Pulumi reads it as a URL, in which these three have a meaning."""
    return "file://" + re.sub("[%#?]", lambda match: quote(match[0]), str(folder))


def chosen_backend(project: Project) -> str | None:
    """A backend named for this run or this project. It wins over any login."""
    return os.environ.get("PULUMI_BACKEND_URL") or project.backend


def logged_in_backend() -> str | None:
    home = os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi"
    credentials = Path(os.environ.get("PULUMI_CREDENTIALS_PATH") or home) / "credentials.json"
    try:
        current = json.loads(credentials.read_bytes()).get("current")
    except (OSError, ValueError):
        current = None
    return current or (_PULUMI_CLOUD if os.environ.get("PULUMI_ACCESS_TOKEN") else None)


def has_passphrase() -> bool:
    return any(variable in os.environ for variable in _PASSPHRASE_VARIABLES)


def needs_passphrase(backend: str, project: Project, stack: str) -> bool:
    settings = project.stack_settings(stack)
    provider = settings.get("secretsprovider")
    if provider:
        return bool(provider == "passphrase")
    return "encryptionsalt" in settings or not backend.startswith("http")
