"""Moved. This file goes once nothing imports it."""

from ndforge.control.sync import *  # noqa: F403
