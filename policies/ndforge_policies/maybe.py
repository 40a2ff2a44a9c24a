"""Logic on values that may be UNKNOWN during a preview."""

from typing import Any

from ndforge.placement import UNKNOWN, Unknown

Maybe = bool | Unknown
# What is wrong; UNKNOWN if that takes a value which is not known yet; or None.
Breach = str | Unknown | None


def any_of(*answers: Maybe) -> Maybe:
    return True if True in answers else UNKNOWN if UNKNOWN in answers else False


def all_of(*answers: Maybe) -> Maybe:
    return False if False in answers else UNKNOWN if UNKNOWN in answers else True


def is_set(value: Any) -> Maybe:
    return UNKNOWN if value is UNKNOWN else value is not None


def is_one_of(value: Any, *words: str) -> Maybe:
    return UNKNOWN if value is UNKNOWN else str(value).lower() in words


def as_text(value: Any) -> str | Unknown:
    return UNKNOWN if value is UNKNOWN else str(value)


def breach_if(*conditions: Maybe, message: str) -> Breach:
    """Return the message if all the conditions hold."""
    answer = all_of(*conditions)
    return UNKNOWN if answer is UNKNOWN else message if answer else None
