"""Plan MIG pools on AKS, by the rules in `ndforge.catalogue.mig`."""
