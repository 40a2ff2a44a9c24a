"""Moved. This file goes once nothing imports it."""

from ndforge.control.fabric.thresholds import *  # noqa: F403
