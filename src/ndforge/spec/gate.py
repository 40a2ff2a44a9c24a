"""The `gate` key: the thresholds and Xid classes that the agent gets as its `Rules`."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field

from ndforge import values
from ndforge.errors import InputError
from ndforge.spec.fields import Count, Integer, NestedModel
from ndforge_node.rules import XID_CLASSES, Rules


def _xids(given: object) -> dict[str, str]:
    classes = {code: kind.lower() for code, kind in values.text_map(given).items()}
    for code, kind in classes.items():
        if not code.isdecimal() or kind not in XID_CLASSES:
            raise InputError(
                f"Xid {code} cannot be {kind!r}",
                fix=f"give each Xid's number one of {', '.join(XID_CLASSES)}",
            )
    return classes


def _finding_ids(given: object) -> list[str]:
    """They may come as a list, or as text with commas or spaces between them."""
    return re.findall(r"[\w-]+", str(given).lower())


class GateSpec(NestedModel):
    # With longer times, Azure's grace period or the last verdict would run out before the next.
    tool_timeout_seconds: Annotated[Integer, Field(ge=1, le=240)] = Rules.tool_timeout_seconds
    boot_wait_seconds: Annotated[Integer, Field(ge=1, le=900)] = Rules.boot_wait_seconds
    max_remapped_rows: Count = Rules.max_remapped_rows
    counter_window_seconds: Count = Rules.counter_window_seconds
    max_link_downs: Count = Rules.max_link_downs
    max_symbol_errors: Count = Rules.max_symbol_errors
    max_link_recoveries: Count = Rules.max_link_recoveries
    max_receive_errors: Count = Rules.max_receive_errors
    max_transmit_discards: Count = Rules.max_transmit_discards
    max_carrier_losses: Count = Rules.max_carrier_losses
    max_drain_percent: Annotated[Integer, Field(ge=1, le=100)] = Rules.max_drain_percent
    xids: Annotated[dict[str, str], BeforeValidator(_xids)] = Field(default={})
    tolerate: Annotated[list[str], BeforeValidator(_finding_ids)] = Field(default=[])

    @property
    def rules(self) -> Rules:
        return Rules(**dict(self))
