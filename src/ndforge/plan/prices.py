"""What a VM costs an hour: the caller's price, or else the catalogue's."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from ndforge import words
from ndforge.catalogue import PRICES_AS_OF, Size
from ndforge.errors import ArgumentError
from ndforge.plan import amounts
from ndforge.plan.amounts import Amount


@dataclass(frozen=True)
class Price:
    hourly_usd: Fraction
    assumption: str


def vm_price(size: Size | None, hourly_price: Amount | None) -> Price | None:
    if hourly_price is not None:
        given = amounts.price("hourly_price", hourly_price)
        return Price(given, f"A VM costs ${words.figure(given, 4)} an hour, as given.")
    if size is None or size.usd_per_hour is None:
        return None
    listed = Fraction(str(size.usd_per_hour))
    return Price(
        listed,
        f"{size.name} costs ${words.figure(listed, 4)} an hour: the Linux list price in East US or "
        f"East US 2 as of {PRICES_AS_OF}. Other regions, Spot and reservations differ.",
    )


def hourly(size: Size, nodes: int, own_price: Fraction | None) -> float | None:
    price = own_price or size.usd_per_hour
    return None if price is None else round(float(price * nodes), 3)


def own_price(hourly_price: Amount | None, sizes: Sequence[Size]) -> Fraction | None:
    if hourly_price is not None and len(sizes) > 1:
        fix = "name it with --size"
        raise ArgumentError("hourly_price", hourly_price, "a price is that of one size", fix=fix)
    return amounts.price.optional("hourly_price", hourly_price)


def price_assumption(price: Fraction | None) -> str:
    if price:
        return f"A VM costs {words.dollars(price)} an hour."
    return (
        f"Prices are Linux list prices of {PRICES_AS_OF} in eastus or eastus2, in US "
        "dollars. Quota and capacity are not checked: `ndforge preflight` does that."
    )
