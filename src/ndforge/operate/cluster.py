"""Moved. This file goes once nothing imports it."""

from ndforge.control.cluster import *  # noqa: F403
