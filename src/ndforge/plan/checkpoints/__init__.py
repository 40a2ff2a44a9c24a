"""How large a checkpoint is, how often to take one, and whether it beats Azure's notices."""
