"""The repair loop: look at the cluster, decide by a pure policy, and take one step."""
