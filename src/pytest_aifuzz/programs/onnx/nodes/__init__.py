"""Single nodes, their schemas and the bodies of control flow. Nothing here computes a value."""
