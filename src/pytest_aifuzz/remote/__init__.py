"""Calls a compiler's driver in another Python interpreter."""
