"""The node agent. It is shipped as written, and needs only the standard library of Python 3.9."""
