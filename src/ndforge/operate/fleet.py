"""A cluster's machines in Azure: one reading of them all, and the operations on them."""

import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import Any

from ndforge.arm import ids
from ndforge.arm.client import API_VERSIONS, WITH_USER_DATA, ArmClient, api_version
from ndforge.arm.errors import ArmError, means_absent
from ndforge.arm.listing import head_in, nodes_in
from ndforge.arm.lock import Lock
from ndforge.arm.login import Login
from ndforge.arm.machines import Head, Machine, Node
from ndforge.arm.policies import Deadline
from ndforge.arm.properties import Properties, dig, flatten
from ndforge.arm.session import OPERATION_SECONDS, POLL_SECONDS, Meanwhile, Query, Session, too_long
from ndforge.control.inventory import Inventory
from ndforge.errors import InputError, NdforgeError
from ndforge.naming import Names
from ndforge.preflight.gather import DEADLINE_SECONDS
from ndforge.preflight.growth import judge_growth
from ndforge_node.findings import Finding

_COMPUTE = API_VERSIONS["Microsoft.Compute"]
_NETWORK = API_VERSIONS["Microsoft.Network"]
_SCALE_SET_NETWORK = "2018-10-01"  # the Network API has no later version for a scale set's NICs
_RESOURCES = API_VERSIONS["Microsoft.Resources"]
_RUN_COMMAND = "ndforge"
_SCRIPT_SECONDS = 300
_AT_ONCE = 50
# Another operation is running, or has overtaken ours.
_IN_THE_WAY = ("Conflict", "OperationPreempted", "AnotherOperationInProgress")


class Fleet:
    """The Azure port's adapter. `control.ports.Azure` says what each method promises."""

    def __init__(
        self,
        login: Login,
        group: str,
        names: Names,
        subscription: str = "",
        *,
        resends: bool = True,
    ) -> None:
        self._azure = Session(login, resends=resends)
        self.group = group
        self.names = names
        self._login = login
        self.subscription = subscription or self._azure.subscription()
        self.group_id = f"/subscriptions/{self.subscription}/resourceGroups/{group}"
        self.scale_set_id = f"{self.group_id}/providers/{ids.SCALE_SET}/{names.scale_set}"
        self.head_id = f"{self.group_id}/providers/{ids.VIRTUAL_MACHINE}/{names.head}"
        self.repairer_id = f"{self.group_id}/providers/{ids.VIRTUAL_MACHINE}/{names.repairer}"
        self.interface_id = (
            f"{self.group_id}/providers/{ids.NETWORK_INTERFACE}/{names.head_interface}"
        )
        self.lock = Lock(self._azure, self.group_id, names.cluster)

    def read(self) -> Inventory:
        """Read all machines with seven calls at once, and one more for each further page."""
        network = f"{self.group_id}/providers/Microsoft.Network"
        head_parts = [
            (f"{self.head_id}/instanceView", _COMPUTE),
            (self.interface_id, _NETWORK),
            (f"{network}/publicIPAddresses/{self.names.head}-ip", _NETWORK),
        ]
        with ThreadPoolExecutor(max_workers=7) as pool:
            scale_set = pool.submit(self._scale_set, WITH_USER_DATA)
            instances = pool.submit(self._instances)
            interfaces = pool.submit(self._children, "networkInterfaces", _SCALE_SET_NETWORK)
            head = pool.submit(self._azure.read, self.head_id, _COMPUTE, WITH_USER_DATA)
            view, interface, public = pool.map(lambda part: self._azure.read(*part), head_parts)
            machine = head.result()
            return Inventory(
                scale_set.result(),
                nodes_in(instances.result(), interfaces.result()),
                head_in(machine, view, interface, public) if machine else None,
            )

    def nodes(self, *, addresses: bool = False) -> list[Node]:
        interfaces = self._children("networkInterfaces", _SCALE_SET_NETWORK) if addresses else []
        return nodes_in(self._instances(), interfaces)

    def head(self) -> Head | None:
        """The head without its addresses."""
        machine = self.find(self.head_id)
        view = machine and self._azure.read(f"{self.head_id}/instanceView", _COMPUTE)
        return head_in(machine, view, None, None) if machine else None

    def find(self, resource_id: str) -> Properties | None:
        """Any resource of a type that ndforge creates."""
        query = WITH_USER_DATA if resource_id in (self.scale_set_id, self.head_id) else None
        return self._azure.read(resource_id, api_version(resource_id), query)

    def remove(self, resource_id: str) -> None:
        self._run("DELETE", resource_id, None)

    def run_script(self, machines: Sequence[Machine], script: str) -> dict[str, str]:
        """Run it as root through Azure, which needs no SSH key. Return what failed, by name."""
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            problems = pool.map(lambda machine: self._run_command(machine, script), machines)
            return {each.name: why for each, why in zip(machines, problems, strict=True) if why}

    def _run_command(self, machine: Machine, script: str) -> str:
        if not machine.is_running:
            return f"it is {machine.power}"
        path = f"{machine.resource_id}/runCommands/{_RUN_COMMAND}"
        # Azure does not run a command again that it has already, so each is made different.
        source = {"script": f"{script}\n# {uuid.uuid4()}\n"}
        command = {"source": source, "timeoutInSeconds": _SCRIPT_SECONDS}
        try:
            self._run("PUT", path, {"location": machine.location, "properties": command})
            done = self._azure.read(path, _COMPUTE, {"$expand": "instanceView"})
            self._run("DELETE", path, None)  # or it would run again after a reimage
        except ArmError as error:
            return error.cause
        view = dig(done, "instanceView") or {}
        if view.get("executionState") == "Succeeded" and not view.get("exitCode"):
            return ""
        said = str(view.get("error") or "").strip().rpartition("\n")[2]
        return said or f"Azure reports the script as {view.get('executionState', 'not run')}"

    def contents(self, group_id: str = "") -> list[Properties]:
        return self._listing_if_any(f"{group_id or self.group_id}/resources", _RESOURCES)

    def lists(self, resource_id: str) -> bool:
        """Resource Manager keeps this list itself, apart from the service that answers a read."""
        return any(each["id"].lower() == resource_id.lower() for each in self.contents())

    def judge_growth(self, inventory: Inventory, more: int) -> tuple[list[Finding], list[Finding]]:
        azure = ArmClient(self._login, seconds=DEADLINE_SECONDS)
        return judge_growth(inventory.scale_set, more, azure, spot=inventory.is_spot)

    def settle(self, machines: Sequence[Machine]) -> None:
        """Wait for what Azure is still doing to these, perhaps for a command that was cut off."""
        watched = {machine.resource_id.lower() for machine in machines}
        deadline = Deadline(OPERATION_SECONDS)
        for polls in count():
            # Azure allows few reads of one VM a minute, so the head is read only if it is watched.
            head = self.head() if self.head_id.lower() in watched else None
            present = [*self.nodes(), *([head] if head else [])]
            if not any(m.is_changing for m in present if m.resource_id.lower() in watched):
                break
            if not deadline.left():
                raise too_long()
            time.sleep(min(polls, POLL_SECONDS))

    def restart(self, nodes: Sequence[Node]) -> None:
        self._on_nodes("restart", nodes)

    def redeploy(self, nodes: Sequence[Node]) -> None:
        self._on_nodes("redeploy", nodes)

    def deallocate(self, nodes: Sequence[Node]) -> None:
        self._on_nodes("deallocate", nodes)

    def start(self, nodes: Sequence[Node]) -> None:
        self._on_nodes("start", nodes)

    def reimage(self, nodes: Sequence[Node]) -> None:
        """Leaves them on the scale set's current model, image and custom data.

        A reimage uses the instance's own model, so that is brought up to date first. If this
        changes the image, Azure makes a new OS disk by itself, and once is enough.
        """
        instances = self._instances()
        current = {each["instanceId"] for each in instances if each.get("latestModelApplied")}
        behind = [node for node in nodes if node.instance_id not in current]
        self._on_nodes("manualupgrade", behind)
        before = {node.instance_id: node.disk for node in nodes_in(instances, [])}
        after = {node.instance_id: node.disk for node in self.nodes()} if behind else before
        rest = [n for n in nodes if before.get(n.instance_id) == after.get(n.instance_id)]
        self._on_nodes("reimage", rest)

    def delete(self, nodes: Sequence[Node]) -> None:
        """Lowers the capacity with it. A node that is gone already is no error."""
        left = self._still_listed(nodes)
        try:
            self._on_nodes("delete", [n for n in left if not n.is_leaving])
            left = [node for node in left if node.is_leaving]
        except ArmError:
            # If a reply was lost, it is only the retry that Azure has refused.
            if not all(node.is_leaving for node in self._still_listed(nodes)):
                raise
        if left:
            self.settle(left)

    def set_capacity(self, nodes: int, meanwhile: Meanwhile | None = None) -> None:
        """Grow. `meanwhile` is called before each poll, when the new nodes are listed already."""

        def grown() -> Properties:
            sku = self._scale_set()["sku"]
            if nodes < sku["capacity"]:  # Azure would choose the nodes to delete
                raise NdforgeError(
                    f"the scale set has {sku['capacity']} nodes by now, not fewer than {nodes}",
                    fix="someone else is changing it; look at `ndforge status`, and try again",
                )
            return {"sku": {**sku, "capacity": nodes}}

        self._retry_after_conflict(lambda: self._update(grown(), meanwhile=meanwhile))

    def set_image(self, image: str) -> None:
        """A marketplace version, or a custom image's id. Running nodes stay as they are."""
        reference = {"id": image}
        if not image.startswith("/"):
            now = dig(self._scale_set(), "virtualMachineProfile.storageProfile.imageReference")
            reference = {key: now.get(key) for key in ("publisher", "offer", "sku")}
            reference["version"] = image
        storage = {"storageProfile": {"imageReference": reference}}
        self._retry_after_conflict(
            lambda: self._update({"properties": {"virtualMachineProfile": storage}})
        )

    def set_tags(self, changes: Mapping[str, str | None], *, of_head: bool = False) -> None:
        def update() -> None:
            before = dig(self.find(self.head_id) if of_head else self._scale_set(), "tags") or {}
            tags = {key: value for key, value in {**before, **changes}.items() if value is not None}
            if tags != before:
                # Tags hold once they are accepted. The end would only report on the nodes.
                target = self.head_id if of_head else self.scale_set_id
                self._run("PATCH", target, {"tags": tags}, wait=False)

        self._retry_after_conflict(update)

    def deallocate_head(self) -> None:
        self._act(self.head_id, "deallocate")

    def start_head(self) -> None:
        self._act(self.head_id, "start")

    def _scale_set(self, query: Query = None) -> Properties:
        scale_set = self._azure.read(self.scale_set_id, _COMPUTE, query)
        if scale_set is None:
            raise InputError(
                f"there is no scale set {self.names.scale_set} in the resource group "
                f"{self.group} of subscription {self.subscription}",
                fix="check the names and the subscription, or deploy it with `ndforge up`",
            )
        return scale_set

    def _still_listed(self, nodes: Sequence[Node]) -> list[Node]:
        """Azure may have given an instance id to another VM since."""
        wanted = {(node.instance_id, node.vm_id) for node in nodes}
        return [n for n in self.nodes() if (n.instance_id, n.vm_id) in wanted] if nodes else []

    def _instances(self) -> list[Properties]:
        return self._children("virtualMachines", _COMPUTE, {"$expand": "instanceView"})

    def _children(self, kind: str, version: str, query: Query = None) -> list[Properties]:
        # The Network API knows no set without instances.
        return self._listing_if_any(f"{self.scale_set_id}/{kind}", version, query)

    def _listing_if_any(self, path: str, version: str, query: Query = None) -> list[Properties]:
        try:
            return [flatten(entry) for entry in self._azure.listing(path, version, query)]
        except ArmError as error:
            if means_absent(error.code):
                return []
            raise

    def _on_nodes(self, action: str, nodes: Sequence[Node]) -> None:
        if nodes:  # to Azure, none means all
            chosen = {"instanceIds": [node.instance_id for node in nodes]}
            self._act(self.scale_set_id, action, chosen)

    def _update(self, change: Properties, **how: Any) -> None:
        """A PATCH, so that what Azure never returns, such as custom data, stays."""
        self._run("PATCH", self.scale_set_id, change, **how)

    def _act(self, resource_id: str, action: str, body: Properties | None = None) -> None:
        self._retry_after_conflict(lambda: self._run("POST", f"{resource_id}/{action}", body))

    def _run(self, method: str, path: str, body: Properties | None, **how: Any) -> None:
        self.lock.check()
        self._azure.run(method, path, api_version(path), body, **how)

    def _retry_after_conflict(self, attempt: Callable[[], None]) -> None:
        """If another operation is in the way, wait for it, and start over from what it has left."""
        try:
            attempt()
        except ArmError as error:
            if error.code not in _IN_THE_WAY:
                raise
            self.settle(self.read().machines)
            attempt()
