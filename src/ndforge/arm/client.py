"""The questions that preflight asks Resource Manager. They only read, and share one deadline."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgspec

from ndforge.arm.ids import PRIVATE_DNS_ZONE, ResourceId
from ndforge.arm.login import Login
from ndforge.arm.policies import Deadline
from ndforge.arm.properties import Properties
from ndforge.arm.session import Session, decode_object

API_VERSIONS = {
    "Microsoft.Compute": "2024-11-01",
    "Microsoft.ContainerService": "2025-09-01",
    "Microsoft.Network": "2024-05-01",
    "Microsoft.Resources": "2021-04-01",
    PRIVATE_DNS_ZONE: "2024-06-01",
}


class ArmClient:
    """Safe to share between threads. The deadline is counted from its creation."""

    def __init__(self, login: Login, *, seconds: float) -> None:
        self.deadline = Deadline(seconds)
        self._session = Session(login, self.deadline)

    def subscription(self) -> str:
        return self._session.subscription()

    def subscription_id(self) -> str:
        return f"/subscriptions/{self.subscription()}"

    def locations(self) -> Iterator[Any]:
        return self._session.listing(f"{self.subscription_id()}/locations", "2022-12-01")

    def contents(self, group_id: str) -> Iterator[Any]:
        return self._session.listing(f"{group_id}/resources", API_VERSIONS["Microsoft.Resources"])

    def permissions(self, scope: str) -> Iterator[Any]:
        """The permissions that the signed-in identity has on a scope."""
        path = f"{scope}/providers/Microsoft.Authorization/permissions"
        return self._session.listing(path, "2022-04-01")

    def api_versions(self, resource_type: str) -> list[str]:
        namespace, _, name = resource_type.partition("/")
        path = f"{self.subscription_id()}/providers/{namespace}"
        types = self._session.get(path, API_VERSIONS["Microsoft.Resources"])["resourceTypes"]
        return [v for each in types if each["resourceType"] == name for v in each["apiVersions"]]

    def feature(self, namespace: str, name: str) -> str:
        """A preview feature's state in the subscription, such as Registered."""
        features = f"{self.subscription_id()}/providers/Microsoft.Features/providers/{namespace}"
        reply = self._session.get(f"{features}/features/{name}", "2021-07-01")
        return str(reply["properties"]["state"])

    def skus(self, region: str, keep: Callable[[str], bool]) -> Iterator[Any]:
        """The region's SKUs whose names `keep` accepts."""
        path = f"{self.subscription_id()}/providers/Microsoft.Compute/skus"
        query = {"$filter": f"location eq '{region}'"}
        return self._session.listing(path, "2021-07-01", query, partial(_decode_skus, keep))

    def usages(self, region: str) -> Iterator[Any]:
        path = f"{self.subscription_id()}/providers/Microsoft.Compute/locations/{region}/usages"
        return self._session.listing(path, API_VERSIONS["Microsoft.Compute"])

    def read(self, resource: ResourceId) -> Properties | None:
        """A resource's properties, or None if it does not exist."""
        version = API_VERSIONS.get(resource.type) or API_VERSIONS[resource.type.partition("/")[0]]
        return self._session.read(str(resource.within(self.subscription())), version)


class _RawPage(msgspec.Struct, rename="camel"):
    value: list[msgspec.Raw]
    next_link: str | None = None


class _Named(msgspec.Struct):
    name: str = ""


def _decode_skus(keep: Callable[[str], bool], content: bytes) -> dict[str, Any]:
    """Check all of a region's list, which is megabytes long, but build only the kept entries.

    That saves over a third of the CPU time and of the memory of a scan of all regions.
    """
    page = msgspec.json.decode(content, type=_RawPage)
    kept = (raw for raw in page.value if keep(msgspec.json.decode(raw, type=_Named).name))
    return {"value": [decode_object(bytes(raw)) for raw in kept], "nextLink": page.next_link}
