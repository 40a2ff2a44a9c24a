"""Where the money goes: `ndforge report` and `ndforge dashboard`."""
