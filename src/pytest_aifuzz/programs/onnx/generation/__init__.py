"""Builds random graphs that are valid and have one right answer."""
