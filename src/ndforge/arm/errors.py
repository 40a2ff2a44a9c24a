"""Errors from Azure, and their codes. This module imports no Azure library."""

import re

from ndforge.errors import NdforgeError

TRY_AGAIN = "check the network and try again"
RUN_AGAIN = "run the same command again: it picks up where this one stopped"
THROTTLED = "TooManyRequests"  # each service has its own code for a 429, so all get this one

_ABSENT = ("ResourceNotFound", "ResourceGroupNotFound", "ParentResourceNotFound", "NotFound")


class ArmError(NdforgeError):
    """Azure could not be asked, or refused to answer."""

    exit_code = 3

    def __init__(self, cause: str, *, fix: str, code: str = "", azure_message: str = "") -> None:
        super().__init__(cause, fix=fix)
        self.code = code
        self.azure_message = azure_message


class TransientError(ArmError):
    """Azure gave no verdict, even after retries, so the same request may work later."""


def means_absent(code: str) -> bool:
    """Not every 404 means that the resource is absent: the subscription may be wrong."""
    return code in _ABSENT


def codes_in(provider_message: str) -> list[str]:
    """The error codes in a message of the azure-native provider, outermost first."""
    return re.findall(r'(?:\bCode="|ERROR CODE: )(\w+)', provider_message)
