"""What Azure says about a region, from the Resource SKUs and Usage APIs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ndforge.arm.errors import ArmError
from ndforge.arm.properties import dig

# What reading a reply raises when it is not in the documented form.
MALFORMED = (ArithmeticError, AttributeError, KeyError, TypeError, ValueError)


def fold(name: str) -> str:
    """Azure spells one family or region with different case and spaces in different APIs."""
    return "".join(name.lower().split())


@dataclass(frozen=True, kw_only=True)
class Offer:
    """One VM size in one region. A capability that Azure leaves out is None."""

    name: str
    family: str | None = None
    vcpus: int | None = None
    architecture: str | None = None
    rdma: bool | None = None
    spot: bool | None = None
    boots_head: bool = True  # the head's image is of generation 2, on a SCSI disk
    zones: frozenset[str] = frozenset()
    restricted_zones: frozenset[str] = frozenset()
    restriction: str | None = None  # the reason code, when the whole region is closed

    @property
    def usable_zones(self) -> list[str]:
        return [] if self.restriction else sorted(self.zones - self.restricted_zones)


@dataclass(frozen=True)
class Quota:
    name: str
    used: int
    limit: int


@dataclass(frozen=True)
class RegionFacts:
    """Offers and quotas by folded name, or the error that kept them from being read."""

    region: str
    offers: Mapping[str, Offer] | ArmError = field(default_factory=dict)
    quotas: Mapping[str, Quota] | ArmError = field(default_factory=dict)
    subscription: str | None = None  # its resource id
    # Set if `offers` may lack sizes that Azure has.
    unlisted: ArmError | None = None


def offers_in(skus: Iterable[Any], region: str) -> dict[str, Offer]:
    """Disks and hosts share the list and repeat its names, so only VM sizes are taken."""
    return {
        fold(sku["name"]): _offer(sku, region)
        for sku in skus
        if sku.get("resourceType") == "virtualMachines" and region in _folded(sku.get("locations"))
    }


def quotas_in(usages: Iterable[Any]) -> dict[str, Quota]:
    """The API gives numbers and the Azure CLI gives strings."""
    quotas: dict[str, Quota] = {}
    for usage in usages:
        name = usage["name"]["value"]
        try:
            row = Quota(name, int(usage["currentValue"]), int(usage["limit"]))
        except (ArithmeticError, TypeError, ValueError):
            raise ValueError(f"the limit or currentValue of {name} is not a number") from None
        if quotas.setdefault(fold(name), row) != row:
            raise ValueError(f"{name} is listed twice with other figures, as if for two regions")
    return quotas


def _offer(sku: Any, region: str) -> Offer:
    capabilities = {item["name"]: str(item["value"]) for item in sku.get("capabilities") or ()}
    here = [info for info in sku.get("locationInfo") or () if fold(info["location"]) == region]
    restrictions = [item for item in sku.get("restrictions") or () if _applies(item, region)]
    zonal = [item for item in restrictions if item.get("type") == "Zone"]
    closed = [item for item in restrictions if item not in zonal]
    return Offer(
        name=sku["name"],
        family=sku.get("family"),
        vcpus=int(capabilities["vCPUs"]) if "vCPUs" in capabilities else None,
        architecture=capabilities.get("CpuArchitectureType"),
        rdma=_flag(capabilities.get("RdmaEnabled")),
        spot=_flag(capabilities.get("LowPriorityCapable")),
        boots_head="V2" in capabilities.get("HyperVGenerations", "V2")
        and "SCSI" in capabilities.get("DiskControllerTypes", "SCSI"),
        zones=_zones(here),
        # A zone restriction's `values` holds the region; its zones are in `restrictionInfo`.
        restricted_zones=_zones(item.get("restrictionInfo") or {} for item in zonal),
        restriction=(closed[0].get("reasonCode") or "no reason given") if closed else None,
    )


def _applies(restriction: Any, region: str) -> bool:
    regions = dig(restriction, "restrictionInfo.locations") or restriction.get("values")
    return not regions or region in _folded(regions)


def _zones(holders: Iterable[Any]) -> frozenset[str]:
    return frozenset(str(zone) for holder in holders for zone in holder.get("zones") or ())


def _folded(names: Iterable[str] | None) -> list[str]:
    return [fold(name) for name in names or ()]


def _flag(value: str | None) -> bool | None:
    return None if value is None else value.lower() == "true"
