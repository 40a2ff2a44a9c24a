"""One stack, driven through the Automation API with the policy pack on."""

import copy
import shlex
import signal
import sys
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pulumi import automation

from ndforge import scaffold
from ndforge.arm.lock import RUN_VARIABLE
from ndforge.engine import stack_file
from ndforge.engine.install import put_pulumi_on_path
from ndforge.engine.project import STORAGE_ONLY_VARIABLE, Project
from ndforge.engine.state import State, is_in
from ndforge.engine.teardown import Teardown
from ndforge.errors import InputError, NdforgeError
from ndforge.scaffold.environment import link_in_clone
from ndforge.spec.fields import Secret

OnEvent = Callable[[automation.EngineEvent], None]


@dataclass(frozen=True)
class RunOptions:
    refresh: bool = False
    policy_config: Path | None = None
    targets: Sequence[str] = ()

    def for_pack(self, pack: str) -> dict[str, Any]:
        configs = [str(self.policy_config.resolve())] if self.policy_config else None
        policies = {"policy_packs": [pack], "policy_pack_configs": configs}
        return {"refresh": self.refresh, "target": list(self.targets) or None, **policies}


class PulumiError(NdforgeError):
    """A Pulumi command failed."""


@contextmanager
def _winding_down() -> Iterator[None]:
    """Ctrl-C reaches Pulumi by itself. Leaving now would kill it before it has saved its state."""

    interrupts: list[object] = []

    def wait(*received: object) -> None:
        interrupts.append(received)
        print("\nCancelling: Pulumi finishes the steps under way first.", file=sys.stderr)

    previous = signal.signal(signal.SIGINT, wait)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if interrupts:
            raise KeyboardInterrupt


class Stack:
    def __init__(
        self, project: Project, name: str, environment: Mapping[str, str], *, create: bool
    ) -> None:
        shown = [
            f"{k}={shlex.quote(v)}" for k, v in environment.items() if k == "PULUMI_BACKEND_URL"
        ]
        self._cancel = " ".join(
            [*shown, shlex.join([str(put_pulumi_on_path()), "cancel", "-s", name])]
        )
        self.project, self.name = project, name
        self.run = uuid.uuid4().hex  # by which the program shares this command's lock
        link_in_clone(project.root)
        options = automation.LocalWorkspaceOptions(
            env_vars={"PULUMI_SKIP_UPDATE_CHECK": "true", RUN_VARIABLE: self.run, **environment},
            secrets_provider=project.stack_settings(name).get("secretsprovider"),
        )
        select = automation.create_or_select_stack if create else automation.select_stack
        with self._running():
            try:
                self._stack = select(name, work_dir=str(project.root), opts=options)
            except automation.StackNotFoundError:
                raise InputError(
                    f"this Pulumi backend has no stack {name}",
                    fix="if it was deployed, log in to the backend that was used then",
                ) from None

    def preview(self, on_event: OnEvent, options: RunOptions) -> None:
        with self._running(), self._policy_pack() as pack:
            self._stack.preview(on_event=on_event, **options.for_pack(pack))

    def preview_only(self, urns: Sequence[str], on_event: OnEvent, *, refresh: bool) -> None:
        """Without the policy pack, so it must follow a whole preview."""
        with self._running():
            self._stack.preview(on_event=on_event, refresh=refresh, target=list(urns))

    def up(self, on_event: OnEvent, options: RunOptions) -> dict[str, Any]:
        with self._running(), self._policy_pack() as pack:
            result = self._stack.up(on_event=on_event, **options.for_pack(pack))
        return _shown(result.outputs)

    def narrow_to_storage(self) -> Sequence[str]:
        """Have the stock program declare only the storage. Returns what a run must then target."""
        self._stack.workspace.env_vars = {
            **self._stack.workspace.env_vars,
            STORAGE_ONLY_VARIABLE: "1",
        }
        storage = "**$ndforge:index:Storage**"
        # Its parent must exist. As a target, a parent would bring in all its other children.
        if any(each["type"] == "ndforge:index:Cluster" for each in self.resources()):
            return [storage]
        return ["**::ndforge:index:Cluster::cluster", storage]

    def config(self) -> dict[str, str]:
        """With secrets decrypted."""
        with self._running():
            entries = self._stack.get_all_config().items()
        return {key: Secret(each.value) if each.secret else each.value for key, each in entries}

    def state(self) -> Mapping[str, Any]:
        with self._running():
            return self._stack.export_stack().deployment or {}

    def resources(self) -> Sequence[State]:
        return list(self.state().get("resources") or [])

    @contextmanager
    def editing(self) -> Iterator[dict[str, Any]]:
        """The state, which is saved if it was changed."""
        with self._running():
            saved = self._stack.export_stack()
        before = saved.deployment or {}
        state = {"resources": [], **copy.deepcopy(dict(before))}
        yield state
        if state != {"resources": [], **before}:
            with self._running():
                self._stack.import_stack(automation.Deployment(saved.version, state))

    def cancel(self) -> None:
        """Lift Pulumi's own lock of the state, if an update that died has left one."""
        with suppress(automation.CommandError):
            self._stack.cancel()

    def set_key(self, key: str, value: int | str) -> None:
        """In the stack's file alone. `key` has its namespace, as in `ndforge:nodes`."""
        stack_file.set_key(self.project, self.name, key, value)

    def refresh(self, resource_id: str) -> None:
        """Read one resource, such as the scale set, from Azure into the state."""
        known = (r for r in self.resources() if r.get("id", "").lower() == resource_id.lower())
        if urns := [resource["urn"] for resource in known]:  # to Pulumi, no target means all
            with self._running():
                self._stack.refresh(target=urns)

    def adopt(self, key: str, value: int | str, resource_id: str) -> None:
        """Make config and state agree with a change that was made to a resource directly.

        With the old config, `up` would undo the change. With the old state, it would see nothing
        to do when the key is later set back.
        """
        self.set_key(key, value)
        self.refresh(resource_id)

    def destroy(self, teardown: Teardown, on_event: OnEvent) -> None:
        protection = teardown.protection
        try:
            with self.editing() as state:
                for each in state["resources"]:
                    each["protect"] = protection.get(each["urn"], False)
                    # It goes with the head, and Azure would not delete it from a stopped one.
                    if each["type"].endswith("MachineExtension") and is_in(each, "HeadNode"):
                        each["retainOnDelete"] = True
            with self._running():
                self._stack.destroy(exclude_protected=True, on_event=on_event)
        finally:
            # What survives must not be left open to a plain `pulumi destroy`, nor newly closed.
            before = {each["urn"]: bool(each.get("protect")) for each in teardown.resources}
            with self.editing() as state:
                for each in state["resources"]:
                    each["protect"] = before.get(each["urn"], False)

    def protect(self, urns: Collection[str]) -> None:
        with self.editing() as state:
            for each in state["resources"]:
                if each["urn"] in urns:
                    each["protect"] = True

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            with _winding_down():
                yield
        except automation.ConcurrentUpdateError:
            raise NdforgeError(
                "another update of this stack is running, or was cut off",
                fix=f"wait for it; if it is gone, run: {self._cancel}",
            ) from None
        except automation.CommandError as error:
            raise PulumiError(str(error).rpartition("stderr:")[2].strip()) from None

    @contextmanager
    def _policy_pack(self) -> Iterator[str]:
        """The project's own pack, or else the stock one."""
        own = self.project.root / "policies"
        if (own / "PulumiPolicy.yaml").is_file():
            yield str(own)
            return
        with tempfile.TemporaryDirectory() as folder:
            scaffold.export_policy_pack(Path(folder))
            yield folder


def _shown(outputs: automation.OutputMap) -> dict[str, Any]:
    return {key: "[secret]" if each.secret else each.value for key, each in outputs.items()}
