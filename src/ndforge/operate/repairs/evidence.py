"""Moved. This file goes once nothing imports it."""

from ndforge.control.repairs.evidence import *  # noqa: F403
