"""Units of memory, in bytes."""

GB = 10**9
MIB = 2**20
GIB = 2**30
