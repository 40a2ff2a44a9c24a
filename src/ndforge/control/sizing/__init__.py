"""Adding nodes, and giving them back for good or for a while."""
