"""Azure Resource Manager. `session` is the one pipeline to it, and `client` asks through that."""
