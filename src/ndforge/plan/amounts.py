"""Amounts as people type them (70B, 32k, 141GiB, 1,024, 10min), read exactly."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from ndforge.catalogue.units import GB
from ndforge.errors import ArgumentError

Amount = int | float | str | Fraction | Decimal

HOURS_A_MONTH = 730

_NUMBER = re.compile(
    r"(?P<digits>[-+]?(?:[1-9]\d{0,2}(?:[,_ ]\d{3})+(?:\.\d*)?|\d+\.?\d*|\.\d+)"
    r"(?:e[-+]?\d{1,3})?) ?(?P<unit>[a-z%/]*)",
    re.ASCII | re.IGNORECASE,
)
_LONGEST = 60
_SMALLEST = Fraction(1, 10**9)


@dataclass(frozen=True)
class _Kind:
    noun: str
    examples: str
    units: Mapping[str, int | Fraction]  # in lower case


_POWERS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}
_BYTES: dict[str, int | Fraction] = {"b": 1} | {
    prefix + ending: base**power
    for power, prefix in enumerate("kmgtp", start=1)
    for ending, base in (("b", 1000), ("ib", 1024), ("i", 1024))
}
_TIMES: dict[str, int | Fraction] = {
    "ms": Fraction(1, 1000),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
}

_COUNT = _Kind("a number", "8, 1,024, 70B or 70e9", _POWERS)
_LENGTH = _Kind("a number of tokens", "8192, 32k or 4M", {"": 1, "k": 2**10, "m": 2**20})
_SIZE = _Kind("a size", "141GB, 141GiB or 320KiB", {"": 1} | _BYTES)
_DURATION = _Kind("a time", "30s, 10min or 2000h", {"": 1} | _TIMES)
_HOURS = _Kind("a number of hours", "8 or 8h", {"": 1, "h": 1})
_SHARE = _Kind("a share", "0.3 or 30%", {"": 1, "%": Fraction(1, 100)})
_MONEY = _Kind("an amount of dollars", "80, $98.32 or 5k", {"": 1, "usd": 1, "k": 1000, "m": 10**6})
_RATE = _Kind(
    "a rate",
    "1.1GB/s or 80Gb/s",
    {"": GB} | {unit + per: size for unit, size in _BYTES.items() for per in ("", "/s", "ps")},
)


def number(name: str, given: Amount, *, most: Amount, zero: bool = False) -> Fraction:
    """k, M, B and T are powers of 1,000."""
    return _bounded(name, given, _COUNT, most, zero)


def count(name: str, given: Amount, *, most: Amount, zero: bool = False) -> int:
    return _whole(name, given, _bounded(name, given, _COUNT, most, zero))


def length(name: str, given: Amount, *, most: Amount = "1024M") -> int:
    """Tokens in a context or a batch, where 32k is 32,768 and 4M is 4,194,304."""
    return _whole(name, given, _bounded(name, given, _LENGTH, most, zero=False))


def size(name: str, given: Amount, *, most: Amount = "100PB", zero: bool = False) -> int:
    """Bytes. GB is 10^9 and GiB is 2^30."""
    return round(_bounded(name, given, _SIZE, most, zero, least=1))


def seconds(name: str, given: Amount, *, most: Amount = "40000d", zero: bool = False) -> Fraction:
    return _bounded(name, given, _DURATION, most, zero)


def hours(name: str, given: Amount, *, most: Amount) -> Fraction:
    return _bounded(name, given, _HOURS, most, zero=False)


def share(name: str, given: Amount, *, zero: bool = False) -> Fraction:
    return _bounded(name, given, _SHARE, "100%", zero)


def dollars(name: str, given: Amount, *, most: Amount = 10**9, zero: bool = False) -> Fraction:
    return _bounded(name, given, _MONEY, most, zero)


def rate(name: str, given: Amount, *, most: Amount = "100TB/s") -> Fraction:
    """Bytes a second. A bare number is in GB/s; Gb/s and Gbps, with a small b, are bits."""
    return _bounded(name, given, _RATE, most, zero=False)


def _bounded(
    name: str, given: Amount, kind: _Kind, most: Amount, zero: bool, least: Amount = _SMALLEST
) -> Fraction:
    value, limit = _read(name, given, kind), _read(name, most, kind)
    if value < 0 or (value == 0 and not zero):
        problem = "it cannot be negative" if value else "it cannot be zero"
        raise ArgumentError(name, given, problem, fix=f"give {kind.noun}, such as {kind.examples}")
    if value > limit:
        shown = most if isinstance(most, str) else f"{most:,}"
        raise ArgumentError(
            name, given, f"that is over the limit of {shown}", fix="check the number and its unit"
        )
    if 0 < value < Fraction(least):
        raise ArgumentError(
            name, given, "that is all but zero", fix="check the number and its unit"
        )
    return value


def _read(name: str, given: Amount, kind: _Kind) -> Fraction:
    if isinstance(given, int | Fraction) and not isinstance(given, bool):
        return Fraction(given) * kind.units[""]
    # Through its text, the float 0.3 is three tenths and not the binary number nearest to it.
    text = " ".join(str(given).split()).removeprefix("$" if kind is _MONEY else "")
    match = _NUMBER.fullmatch(text) if len(text) <= _LONGEST else None
    if match is None or match["unit"].lower() not in kind.units:
        raise ArgumentError(
            name, given, f"this is not {kind.noun}", fix=f"write it like {kind.examples}"
        )
    value = Fraction(re.sub(r"[,_ ]", "", match["digits"])) * kind.units[match["unit"].lower()]
    in_bits = kind is _RATE and re.search(r"b(/s|ps)$", match["unit"])
    return value / 8 if in_bits else value


def _whole(name: str, given: Amount, value: Fraction) -> int:
    if value.denominator != 1:
        raise ArgumentError(
            name, given, "it is not a whole number", fix=f"give one, such as {int(value) + 1:,}"
        )
    return int(value)
