"""Moving the nodes to another image."""
