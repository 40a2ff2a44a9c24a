"""Sizes that could serve as a head node."""

import re
from collections.abc import Mapping

from ndforge import catalogue
from ndforge.preflight.facts import Offer

# Small, general-purpose, and with the `s` that its disk needs. DC and EC are confidential sizes.
_CANDIDATE = re.compile(r"standard_[de](2|4|8|16)[adl]*s_v\d+", re.IGNORECASE)


def is_candidate(size: str) -> bool:
    return _CANDIDATE.fullmatch(size) is not None


def alternatives(size: str, offers: Mapping[str, Offer]) -> list[str]:
    """The offered candidates, nearest to `size` first."""
    wanted = catalogue.decode(size)
    vcpus = wanted.vcpus if wanted else 0

    def distance(offer: Offer) -> tuple[bool, int, str, int, str]:
        name = catalogue.decode(offer.name)
        own, version = offer.vcpus or 0, (name and name.version) or 0
        return own < vcpus, abs(own - vcpus), name.family if name else "", -version, offer.name

    usable = [offer for offer in offers.values() if is_candidate(offer.name) and offer.boots_head]
    return [offer.name for offer in sorted(usable, key=distance)]
