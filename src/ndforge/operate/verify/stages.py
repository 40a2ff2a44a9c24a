"""Moved. This file goes once nothing imports it."""

from ndforge.control.fabric.stages import *  # noqa: F403
