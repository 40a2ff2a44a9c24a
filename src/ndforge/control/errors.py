"""What stops an operation."""

from ndforge.errors import NdforgeError


class UnreachableError(NdforgeError):
    """A machine or Slurm could not be asked, so the answer is unknown."""

    exit_code = 3
