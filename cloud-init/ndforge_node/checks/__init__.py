"""The gate's checks, which `gate.CHECKS` lists, and the parsers and judges that they share."""
