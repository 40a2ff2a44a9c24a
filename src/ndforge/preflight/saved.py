"""A region's facts from saved output of the Azure CLI or the API, with no call to Azure."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ndforge.arm.errors import ArmError
from ndforge.errors import InputError
from ndforge.preflight.facts import MALFORMED, RegionFacts, fold, offers_in, quotas_in
from ndforge.textfiles import read_text

LIMIT_MB = 256

# A warning can start with a bracket too, but not with a bracket and then a quote or a brace.
_JSON_START = re.compile(r'^[ \t]*(?:\{\s*["}]|\[\s*(?:[{\]"]|\Z))', re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_OTHER_FORMATS = re.compile(r"^-{3,}\s+-{3,}|\t.*\t|^- \w+:", re.MULTILINE)


@dataclass(frozen=True)
class _Listing:
    what: str
    flag: str
    command: str
    key: str  # that every entry has

    def error(self, path: Path, cause: str, region: str | None) -> InputError:
        command = f"{self.command} --location {region or 'REGION'} --output json"
        return InputError(f"{self.flag} {path} {cause}", fix=f"save the output of `{command}`")


_SKUS = _Listing("sizes", "--skus-file", "az vm list-skus --all", "resourceType")
_USAGES = _Listing("quota", "--usage-file", "az vm list-usage", "currentValue")


def load(
    skus_file: Path, usage_file: Path, region: str | None, keep: Callable[[str], bool]
) -> RegionFacts:
    """`keep` picks sizes by name. Without `region`, the list of sizes must be of just one."""
    skus, more_skus = _entries(skus_file, _SKUS, region, keep)
    usages, _ = _entries(usage_file, _USAGES, region, keep)
    try:
        region = _region_of(skus, skus_file, region)
        offers = offers_in((sku for sku in skus if keep(sku["name"])), region)
    except MALFORMED as error:
        raise _SKUS.error(skus_file, f"has an entry in another form ({error!r})", region) from None
    try:
        quotas = quotas_in(usages)
    except MALFORMED as error:
        cause = f"has an entry in another form ({error})"
        raise _USAGES.error(usage_file, cause, region) from None
    if more_skus:
        # What the first page lacks may be on the next.
        cut = _SKUS.error(skus_file, "is only one page of Azure's reply", region)
        return RegionFacts(region, offers, quotas, unlisted=ArmError(cut.cause, fix=cut.fix))
    return RegionFacts(region, offers, quotas)


def _entries(
    path: Path, listing: _Listing, region: str | None, keep: Callable[[str], bool]
) -> tuple[list[Any], bool]:
    """A file's entries, and whether the reply goes on past them."""

    def slimmed(item: dict[str, Any]) -> dict[str, Any]:
        # A list of all regions would otherwise take gigabytes.
        if "resourceType" in item and not keep(str(item.get("name"))):
            return {key: item.get(key) for key in ("resourceType", "name", "locations")}
        return item

    text = _COLOUR.sub("", read_text(path, limit_mb=LIMIT_MB, lossy=True))
    decoder = json.JSONDecoder(object_hook=slimmed)
    entries: list[Any] = []
    end, goes_on = 0, False
    while start := _JSON_START.search(text, end):
        try:
            document, end = decoder.raw_decode(text, start.end() - len(start[0].lstrip()))
        except (json.JSONDecodeError, RecursionError) as error:
            raise listing.error(path, f"is cut short or damaged ({error})", region) from None
        page = document if isinstance(document, dict) else {"value": document}
        if isinstance(page.get("error"), dict):
            raise listing.error(path, f"holds Azure's error {page['error'].get('code')}", region)
        entries += page["value"] if isinstance(page.get("value"), list) else [page]
        goes_on = bool(page.get("nextLink"))
    if not end:
        raise listing.error(path, _why_not_json(text), region)
    if not all(isinstance(entry, dict) and listing.key in entry for entry in entries):
        other = _USAGES if listing is _SKUS else _SKUS
        if all(isinstance(entry, dict) and other.key in entry for entry in entries):
            raise listing.error(path, f"lists {other.what}, so it belongs to {other.flag}", region)
        raise listing.error(path, f"is not Azure's whole list of {listing.what}", region)
    return entries, goes_on


def _why_not_json(text: str) -> str:
    head = text[:10_000].strip()
    if not head:
        return "is empty"
    if _OTHER_FORMATS.search(head):
        return "is a table or YAML, not JSON, and a table leaves out the names to match on"
    return f"holds no JSON; it starts with {head.splitlines()[0][:80]!r}"


def _region_of(skus: list[Any], path: Path, wanted: str | None) -> str:
    listed = sorted({fold(name) for sku in skus for name in sku["locations"] or ()})
    shown = ", ".join(listed[:3]) + (" and more" if len(listed) > 3 else "")
    if not listed:
        raise _SKUS.error(path, "lists no sizes", wanted)
    if wanted is None and len(listed) > 1:
        raise InputError(f"{path} covers {shown}", fix="name the usage file's region in --region")
    if wanted is not None and wanted not in listed:
        raise _SKUS.error(path, f"is for {shown}, not {wanted}", wanted)
    return wanted or listed[0]
