"""The loop: draw, run, investigate, store."""
