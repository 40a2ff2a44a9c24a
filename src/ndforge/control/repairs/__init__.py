"""Taking a node out of service, mending it, and letting it back in."""
