"""Programs that are sent to a machine, and so need only the standard library of Python 3.9."""
