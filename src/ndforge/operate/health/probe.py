"""Moved. This file goes once nothing imports it."""

from ndforge.control.probe import *  # noqa: F403
