"""How many nodes of which size train a model."""
