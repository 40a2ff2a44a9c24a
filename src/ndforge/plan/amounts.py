"""Amounts as people type them (70B, 32k, 141GiB, 1,024, 10min), read exactly."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from typing import Any, Generic, TypeVar

from ndforge.catalogue.units import GB
from ndforge.errors import ArgumentError

Amount = int | float | str | Fraction | Decimal
T = TypeVar("T", int, Fraction)

HOURS_A_MONTH = 730

_NUMBER = re.compile(
    r"(?P<digits>[-+]?(?:[1-9]\d{0,2}(?:[,_ ]\d{3})+(?:\.\d*)?|\d+\.?\d*|\.\d+)"
    r"(?:e[-+]?\d{1,3})?) ?(?P<unit>[a-z%/]*)",
    re.ASCII | re.IGNORECASE,
)
_LONGEST = 60
_CHECK_THE_UNIT = "check the number and its unit"

_POWERS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}
_BINARY_POWERS = {"": 1, "k": 2**10, "m": 2**20}
_DOLLARS = {"": 1, "usd": 1, "k": 10**3, "m": 10**6}
_BYTES: dict[str, int | Fraction] = {"b": 1} | {
    prefix + ending: base**power
    for power, prefix in enumerate("kmgtp", start=1)
    for ending, base in (("b", 1000), ("ib", 1024), ("i", 1024))
}
_BYTES_A_SECOND = {unit + per: size for unit, size in _BYTES.items() for per in ("", "/s", "ps")}
_TIMES: dict[str, int | Fraction] = {
    "ms": Fraction(1, 1000),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
}


@dataclass(frozen=True)
class Reader(Generic[T]):
    """Reads one kind of amount. Call it with the argument's name, for errors, and its value."""

    noun: str
    examples: str
    units: Mapping[str, int | Fraction]  # in lower case
    convert: Callable[[Fraction], T]  # `int` refuses a fraction, where `round` takes it
    most: Amount  # unless the caller gives a limit
    least: Fraction = Fraction(1, 10**9)

    def __call__(self, name: str, given: Amount, *, most: Amount = 0, zero: bool = False) -> T:
        value, most = self._parse(name, given), most or self.most
        if value < 0 or (value == 0 and not zero):
            problem = "it cannot be negative" if value else "it cannot be zero"
            fix = f"give {self.noun}, such as {self.examples}"
            raise ArgumentError(name, given, problem, fix=fix)
        if value > self._parse(name, most):
            problem = f"that is over the limit of {most if isinstance(most, str) else f'{most:,}'}"
            raise ArgumentError(name, given, problem, fix=_CHECK_THE_UNIT)
        if 0 < value < self.least:
            raise ArgumentError(name, given, "that is all but zero", fix=_CHECK_THE_UNIT)
        if self.convert is int and value.denominator != 1:
            fix = f"give one, such as {int(value) + 1:,}"
            raise ArgumentError(name, given, "it is not a whole number", fix=fix)
        return self.convert(value)

    def optional(self, name: str, given: Amount | None, **limits: Any) -> T | None:
        return None if given is None else self(name, given, **limits)

    def _parse(self, name: str, given: Amount) -> Fraction:
        if isinstance(given, int | Fraction) and not isinstance(given, bool):
            return Fraction(given) * self.units[""]
        # Through its text, the float 0.3 is three tenths and not the binary number nearest to it.
        text = " ".join(str(given).split()).removeprefix("$" if "usd" in self.units else "")
        match = _NUMBER.fullmatch(text) if len(text) <= _LONGEST else None
        if match is None or match["unit"].lower() not in self.units:
            fix = f"write it like {self.examples}"
            raise ArgumentError(name, given, f"this is not {self.noun}", fix=fix)
        value = Fraction(re.sub(r"[,_ ]", "", match["digits"])) * self.units[match["unit"].lower()]
        # With a small b, Gb/s and Gbps are bits.
        return value / 8 if match["unit"].endswith(("b/s", "bps")) else value


number = Reader("a number", "8, 1,024, 70B or 70e9", _POWERS, Fraction, "100000T")
count = Reader(number.noun, number.examples, _POWERS, int, number.most)
# For the tokens in a context or a batch, 32k is 32,768 and 4M is 4,194,304.
length = Reader("a number of tokens", "8192, 32k or 4M", _BINARY_POWERS, int, "1024M")
size: Reader[int] = Reader(
    "a size", "141GB, 141GiB or 320KiB", {"": 1} | _BYTES, round, "100PB", least=Fraction(1)
)
rate = Reader("a rate", "1.1GB/s or 80Gb/s", {"": GB} | _BYTES_A_SECOND, Fraction, "100TB/s")
seconds = Reader("a time", "30s, 10min or 2000h", {"": 1} | _TIMES, Fraction, "40000d")
hours = Reader("a number of hours", "8 or 8h", {"": 1, "h": 1}, Fraction, 24)
share = Reader("a share", "0.3 or 30%", {"": 1, "%": Fraction(1, 100)}, Fraction, "100%")
dollars = Reader("an amount of dollars", "80, $98.32 or 5k", _DOLLARS, Fraction, 10**9)
price = replace(dollars, most=100_000)  # of a VM for an hour, or of a million tokens
