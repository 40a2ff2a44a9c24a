"""One view of a scale set or a single VM, so that a rule can check either."""

from typing import Any

from ndforge import catalogue, placement
from ndforge.placement import UNKNOWN, Unknown
from ndforge_policies.maybe import as_text
from ndforge_policies.resource import Kind, Resource, field, listed


class ScaleSetOrVm(Resource):
    @property
    def is_scale_set(self) -> bool:
        return self.kind == Kind.SCALE_SET

    @property
    def sizes(self) -> list[str | Unknown]:
        """Its one size, or all the sizes of a scale set that mixes them."""
        named = as_text(self.get("sku.name" if self.is_scale_set else "hardwareProfile.vmSize", ""))
        if named is UNKNOWN or named.lower() != "mix":
            return [named]
        return [as_text(size) for size in each(self.get("skuProfile.vmSizes"), "name")]

    @property
    def size(self) -> str | Unknown:
        """The size to judge by. In a mix, an RDMA size comes first, and then a GPU size."""
        known = [size for size in self.sizes if size is not UNKNOWN]
        gpus = [size for size in known if size_has_gpus(size)]
        rdma = next(filter(placement.has_rdma, known), None)
        return rdma or (UNKNOWN if UNKNOWN in self.sizes else [*gpus, *known, ""][0])

    @property
    def capacity(self) -> int | Unknown | None:
        count = self.get("sku.capacity") if self.is_scale_set else 1
        return None if count is None else UNKNOWN if count is UNKNOWN else int(count)

    @property
    def may_have_rdma(self) -> bool:
        return self.size is UNKNOWN or placement.has_rdma(self.size)

    @property
    def has_gpus(self) -> bool | Unknown:
        return size_has_gpus(self.size)

    @property
    def may_have_gpus_or_rdma(self) -> bool:
        """The image rules apply only to such machines."""
        return self.has_gpus is not False or self.may_have_rdma

    def profile(self, path: str, default: Any = None) -> Any:
        """A field that a scale set keeps in its `virtualMachineProfile`, and a VM at its top."""
        prefix = "virtualMachineProfile." if self.is_scale_set else ""
        return self.get(prefix + path, default)

    def ip_configurations(self, path: str) -> list[Any]:
        """One field of every address that the resource declares inline."""
        interfaces = self.profile("networkProfile.networkInterfaceConfigurations")
        return [
            value for listed in each(interfaces, "ipConfigurations") for value in each(listed, path)
        ]


def size_has_gpus(size: str | Unknown) -> bool | Unknown:
    if size is UNKNOWN:
        return UNKNOWN
    name = catalogue.decode(size)
    return name is not None and name.has_gpus


def each(items: Any, path: str) -> list[Any]:
    """One field of every item that has it. An unknown list gives one UNKNOWN."""
    values = (field(item, path) for item in listed(items))
    return [value for value in values if value is not None]
