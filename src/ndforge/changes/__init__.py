"""What a change of the config does to a running cluster, and whether it may go ahead."""
