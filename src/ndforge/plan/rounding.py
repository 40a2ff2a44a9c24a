"""Rounding to the safe side, so that following a figure in a fix works."""

import math
from fractions import Fraction

_DIGITS = 3


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def at_least(value: Fraction | float) -> str:
    unit = _last_digit(value)
    return _written(math.ceil(Fraction(value) / unit) * unit, unit)


def at_most(value: Fraction | float) -> str:
    unit = _last_digit(value)
    return _written(math.floor(Fraction(value) / unit) * unit, unit)


def _last_digit(value: Fraction | float) -> Fraction:
    return Fraction(10) ** min(0, math.floor(math.log10(value)) + 1 - _DIGITS)


def _written(value: Fraction, unit: Fraction) -> str:
    places = len(str(unit.denominator)) - 1
    text = f"{float(value):,.{places}f}"
    return text.rstrip("0").rstrip(".") if places else text
