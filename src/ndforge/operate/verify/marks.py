"""Moved. This file goes once nothing imports it."""

from ndforge.control.fabric.thresholds import thresholds_for

marks_for = thresholds_for
