"""Shows a model to people, as text or as a diagram."""
