"""Which size serves a model, and on how many VMs."""
