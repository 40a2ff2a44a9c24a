"""Round to the safe side, so that a fix still works with the rounded figure that it shows."""

import math
from collections.abc import Callable
from fractions import Fraction

from ndforge import words

_DIGITS = 3


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def at_least(value: Fraction | float) -> str:
    return _written(value, math.ceil)


def at_most(value: Fraction | float) -> str:
    return _written(value, math.floor)


def _written(value: Fraction | float, rounded: Callable[[Fraction], int]) -> str:
    places = max(0, _DIGITS - 1 - math.floor(math.log10(value)))
    return words.figure(Fraction(rounded(Fraction(value) * 10**places), 10**places), places)
