"""Reads what differs from a git revision, and works out what a search should aim at for it."""
