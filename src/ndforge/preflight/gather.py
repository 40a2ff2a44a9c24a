"""Ask Azure about regions, all questions at once."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Generic, TypeVar

from ndforge import catalogue
from ndforge.arm.errors import ArmError
from ndforge.arm.properties import dig
from ndforge.preflight.facts import MALFORMED, Offer, Quota, RegionFacts, offers_in, quotas_in
from ndforge_node.findings import Finding, Status

if TYPE_CHECKING:
    from ndforge.arm.client import ArmClient

DEADLINE_SECONDS = 90
T = TypeVar("T")


class Question(threading.Thread, Generic[T]):
    """Asks Azure in the background, and gives the answer or an error by the deadline.

    It is a daemon thread because Python waits at exit for the threads of `concurrent.futures`, so
    a reply that trickles in would keep the command running.
    """

    def __init__(self, azure: "ArmClient", ask: Callable[[], T]) -> None:
        super().__init__(daemon=True)
        self._azure = azure
        self._ask = ask
        self._answer: T | ArmError = azure.deadline.missed()
        self.start()

    def run(self) -> None:
        try:
            self._answer = self._ask()
        except ArmError as error:
            self._answer = error
        except MALFORMED as error:
            cause = f"Azure's reply is not in the documented form ({error!r})"
            self._answer = ArmError(cause, fix="try again, and check any proxy on the way")

    def answer(self) -> T | ArmError:
        self.join(self._azure.deadline.left())
        return self._answer


def gather(
    azure: "ArmClient", regions: Sequence[str], keep: Callable[[str], bool]
) -> list[RegionFacts]:
    """`keep` picks sizes by name. A region that cannot be read does not affect the others."""

    def offers(region: str) -> dict[str, Offer]:
        return offers_in(azure.skus(region, keep), region)

    def quotas(region: str) -> dict[str, Quota]:
        return quotas_in(azure.usages(region))

    sizes = [Question(azure, partial(offers, region)) for region in regions]
    usages = [Question(azure, partial(quotas, region)) for region in regions]
    subscription = Question(azure, azure.subscription_id).answer()
    known = subscription if isinstance(subscription, str) else None
    return [
        RegionFacts(region, offered.answer(), used.answer(), known)
        for region, offered, used in zip(regions, sizes, usages, strict=True)
    ]


def all_regions(azure: "ArmClient") -> tuple[Sequence[str], list[Finding]]:
    """The subscription's regions; failing that, the catalogue's, with a finding that says so."""

    def physical() -> list[str]:
        # The list also has geographies such as `europe`, which hold no machines.
        listed = azure.locations()
        return [each["name"] for each in listed if dig(each, "metadata.regionType") != "Logical"]

    regions = Question(azure, physical).answer()
    if regions and not isinstance(regions, ArmError):
        return regions, []
    cause = regions.cause if isinstance(regions, ArmError) else "Azure lists none"
    message = f"could not be listed, so only the catalogue's were scanned: {cause}"
    fix = "name any other in --region"
    return catalogue.GPU_REGIONS, [
        Finding("regions-not-checked", Status.WARN, "regions", message, fix)
    ]
