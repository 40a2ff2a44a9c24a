"""The sizes and quota that the stand-in offers, in the shape of Azure's replies."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ndforge import catalogue
from ndforge.arm import ids
from ndforge.arm.properties import Properties, dig
from ndforge.preflight.facts import fold
from ndforge.rehearsal.scenario import Limit, Restriction, Scenario
from ndforge.rehearsal.state import Resources

ZONES = ("1", "2", "3")
_AMPLE = 50_000
_TOTALS = ("cores", "lowPriorityCores", "virtualMachines", "virtualMachineScaleSets")
_GENERAL_PURPOSE = {
    "s_v5": "standardDSv5Family",
    "as_v5": "standardDASv5Family",
    "ds_v5": "standardDDSv5Family",
}


def family_of(size: str) -> str:
    """A size's quota family: Azure's own name where it is known, or else a made-up one."""
    known, name = catalogue.find(size), catalogue.decode(size)
    if known and known.family:
        return known.family
    if name is None:
        return "unknownFamily"
    series = f"{name.features}_v{name.version}"
    made_up = f"standard{name.family}{series.replace('_', '').upper()}Family"
    return _GENERAL_PURPOSE.get(series, made_up) if name.family == "D" else made_up


def size_of(resource: Properties) -> str:
    paths = ("sku.name", "hardwareProfile.vmSize", "vmSize")
    return next((str(size) for path in paths if (size := dig(resource, path))), "")


def is_spot(resource: Properties) -> bool:
    return "Spot" in (resource.get("priority"), dig(resource, "virtualMachineProfile.priority"))


def usage_of(resource: Properties) -> Counter[str]:
    """What a VM, a scale set or an AKS pool takes from each quota row."""
    name, kind = catalogue.decode(size_of(resource)), str(resource.get("type"))
    if name is None or not kind.startswith(("Microsoft.Compute/virtual", ids.AKS_POOL)):
        return Counter()
    is_scale_set = "sku" in resource or kind == ids.AKS_POOL
    count = int(dig(resource, "sku.capacity") or resource.get("count") or 0) if is_scale_set else 1
    rows = ["lowPriorityCores"] if is_spot(resource) else [family_of(str(name)), "cores"]
    vcpus = dict.fromkeys(rows, count * name.vcpus)
    return Counter(vcpus | {"virtualMachines": count, "virtualMachineScaleSets": int(is_scale_set)})


def usage_in(region: str, resources: Resources) -> Counter[str]:
    here = (each for each in resources.values() if fold(each.get("location", "")) == region)
    return sum(map(usage_of, here), Counter())


@dataclass(frozen=True)
class Market:
    """Every catalogue size is open in every GPU region and zone, unless the scenario closes it."""

    scenario: Scenario
    more_sizes: frozenset[str] = frozenset()

    def _sizes(self) -> list[str]:
        small = (f"Standard_D{n}{series}" for series in _GENERAL_PURPOSE for n in (2, 4, 8, 16, 32))
        return list(dict.fromkeys([*catalogue.SIZES, *small, *sorted(self.more_sizes)]))

    def offers(self, size: str, region: str) -> bool:
        in_region = region in catalogue.GPU_REGIONS or not catalogue.find(size)
        return in_region and fold(size) not in map(fold, self.scenario.not_offered)

    def has_spot(self, size: str) -> bool:
        return fold(size) not in map(fold, self.scenario.no_spot)

    def restrictions(self, size: str, region: str) -> list[Restriction]:
        listed = self.scenario.restricted
        return [r for r in listed if fold(r.size) == fold(size) and r.region in (None, region)]

    def limit(self, row: str) -> Limit:
        """A scenario may name a family's row by one of its sizes."""
        for key, limit in self.scenario.quota.items():
            if fold(family_of(key) if catalogue.decode(key) else key) == fold(row):
                return limit
        return Limit(limit=_AMPLE)

    def usages(self, used: Counter[str]) -> Iterator[dict[str, Any]]:
        for row in dict.fromkeys([*_TOTALS, *map(family_of, self._sizes())]):
            yield {
                "name": {"value": row, "localizedValue": row},
                "limit": self.limit(row).limit,
                "currentValue": self.limit(row).used + used[row],
                "unit": "Count",
            }

    def skus(self, region: str) -> Iterator[dict[str, Any]]:
        for size in self._sizes():
            name = catalogue.decode(size)
            if name is None or not self.offers(size, region):
                continue
            known = catalogue.find(size)
            capabilities = {
                "vCPUs": name.vcpus,
                "MemoryGB": known.memory_gib if known else 4 * name.vcpus,
                "CpuArchitectureType": name.architecture,
                "HyperVGenerations": "V2",
                "RdmaEnabled": name.rdma,
                "LowPriorityCapable": self.has_spot(size),
            }
            yield {
                "resourceType": "virtualMachines",
                "name": size,
                "family": family_of(size),
                "locations": [region],
                "locationInfo": [{"location": region, "zones": ZONES}],
                "capabilities": [{"name": k, "value": str(v)} for k, v in capabilities.items()],
                "restrictions": [_restriction(r, region) for r in self.restrictions(size, region)],
            }


def _restriction(restriction: Restriction, region: str) -> dict[str, Any]:
    zones = {"zones": restriction.zones} if restriction.zones else {}
    return {
        "type": "Zone" if zones else "Location",
        "reasonCode": "NotAvailableForSubscription",
        "values": [region],
        "restrictionInfo": {"locations": [region], **zones},
    }
