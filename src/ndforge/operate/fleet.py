"""A cluster's machines in Azure: one reading of them all, and the operations on them."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import Any

from ndforge.arm import ids
from ndforge.arm.client import API_VERSIONS, ArmClient
from ndforge.arm.errors import ArmError, means_absent
from ndforge.arm.login import Login
from ndforge.arm.policies import Deadline
from ndforge.arm.properties import Properties, dig, flatten
from ndforge.arm.session import OPERATION_SECONDS, POLL_SECONDS, Meanwhile, Query, Session, too_long
from ndforge.control.inventory import Inventory, Machine, Node
from ndforge.errors import InputError, NdforgeError
from ndforge.naming import Names
from ndforge.operate.listing import head_in, nodes_in
from ndforge.preflight.gather import DEADLINE_SECONDS
from ndforge.preflight.growth import judge_growth
from ndforge_node.findings import Finding

_COMPUTE = API_VERSIONS["Microsoft.Compute"]
_NETWORK = API_VERSIONS["Microsoft.Network"]
_SCALE_SET_NETWORK = "2018-10-01"  # the Network API has no later version for a scale set's NICs
_RESOURCES = API_VERSIONS["Microsoft.Resources"]
_WITH_USER_DATA = {"$expand": "userData"}
# Another operation is running, or has overtaken ours.
_IN_THE_WAY = ("Conflict", "OperationPreempted", "AnotherOperationInProgress")


class Fleet:
    """The Azure port's adapter. `control.ports.Azure` says what each method promises."""

    def __init__(self, login: Login, group: str, names: Names) -> None:
        self._azure = Session(login)
        self._group = group
        self._names = names
        self._login = login
        self.subscription = self._azure.subscription()
        self.group_id = f"/subscriptions/{self.subscription}/resourceGroups/{group}"
        self.scale_set_id = f"{self.group_id}/providers/{ids.SCALE_SET}/{names.scale_set}"
        self._head_id = f"{self.group_id}/providers/{ids.VIRTUAL_MACHINE}/{names.head}"

    def read(self) -> Inventory:
        """Read all machines with seven calls at once, and one more for each further page."""
        network = f"{self.group_id}/providers/Microsoft.Network"
        head_parts = [
            (f"{self._head_id}/instanceView", _COMPUTE),
            (f"{network}/networkInterfaces/{self._names.head}-nic", _NETWORK),
            (f"{network}/publicIPAddresses/{self._names.head}-ip", _NETWORK),
        ]
        with ThreadPoolExecutor(max_workers=7) as pool:
            scale_set = pool.submit(self._scale_set, _WITH_USER_DATA)
            instances = pool.submit(self._instances)
            interfaces = pool.submit(self._children, "networkInterfaces", _SCALE_SET_NETWORK)
            head = pool.submit(self._azure.read, self._head_id, _COMPUTE, _WITH_USER_DATA)
            view, interface, public = pool.map(lambda part: self._azure.read(*part), head_parts)
            machine = head.result()
            return Inventory(
                scale_set.result(),
                nodes_in(instances.result(), interfaces.result()),
                head_in(machine, view, interface, public) if machine else None,
            )

    def nodes(self) -> list[Node]:
        return nodes_in(self._instances(), [])

    def contents(self) -> list[Properties]:
        return self._listing(f"{self.group_id}/resources", _RESOURCES)

    def judge_growth(self, inventory: Inventory, more: int) -> tuple[list[Finding], list[Finding]]:
        azure = ArmClient(self._login, seconds=DEADLINE_SECONDS)
        return judge_growth(inventory.scale_set, more, azure, spot=inventory.is_spot)

    def settle(self, machines: Sequence[Machine]) -> Inventory:
        """Wait for what Azure is still doing to these, perhaps for a command that was cut off."""
        watched = {machine.resource_id.lower() for machine in machines}
        deadline = Deadline(OPERATION_SECONDS)
        for polls in count():
            inventory = self.read()
            mine = (each for each in inventory.machines if each.resource_id.lower() in watched)
            if not any(machine.is_changing for machine in mine):
                break
            if not deadline.left():
                raise too_long()
            time.sleep(min(polls, POLL_SECONDS))
        return inventory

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

    def set_tags(self, changes: Mapping[str, str | None]) -> None:
        def update() -> None:
            before = self._scale_set().get("tags") or {}
            tags = {key: value for key, value in {**before, **changes}.items() if value is not None}
            if tags != before:
                # Tags hold once they are accepted. The end would only report on the nodes.
                self._update({"tags": tags}, wait=False)

        self._retry_after_conflict(update)

    def deallocate_head(self) -> None:
        self._act(self._head_id, "deallocate")

    def start_head(self) -> None:
        self._act(self._head_id, "start")

    def _scale_set(self, query: Query = None) -> Properties:
        scale_set = self._azure.read(self.scale_set_id, _COMPUTE, query)
        if scale_set is None:
            raise InputError(
                f"there is no scale set {self._names.scale_set} in the resource group "
                f"{self._group} of subscription {self.subscription}",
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
        try:
            return self._listing(f"{self.scale_set_id}/{kind}", version, query)
        except ArmError as error:
            if means_absent(error.code):  # the Network API knows no set without instances
                return []
            raise

    def _listing(self, path: str, version: str, query: Query = None) -> list[Properties]:
        return [flatten(entry) for entry in self._azure.listing(path, version, query)]

    def _on_nodes(self, action: str, nodes: Sequence[Node]) -> None:
        if nodes:  # to Azure, none means all
            chosen = {"instanceIds": [node.instance_id for node in nodes]}
            self._act(self.scale_set_id, action, chosen)

    def _update(self, change: Properties, **how: Any) -> None:
        """A PATCH, so that what Azure never returns, such as custom data, stays."""
        self._azure.run("PATCH", self.scale_set_id, _COMPUTE, change, **how)

    def _act(self, resource_id: str, action: str, body: Properties | None = None) -> None:
        self._retry_after_conflict(
            lambda: self._azure.run("POST", f"{resource_id}/{action}", _COMPUTE, body)
        )

    def _retry_after_conflict(self, attempt: Callable[[], None]) -> None:
        """If another operation is in the way, wait for it, and start over from what it has left."""
        try:
            attempt()
        except ArmError as error:
            if error.code not in _IN_THE_WAY:
                raise
            self.settle(self.read().machines)
            attempt()
