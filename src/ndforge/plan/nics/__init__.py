"""How much network a training job needs for each GPU, and which link gives it."""
