"""Move the pods off the pools that a change of size or layout has left behind."""
