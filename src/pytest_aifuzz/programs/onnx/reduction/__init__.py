"""Shrinks a failing case, and varies it to learn what the bug needs."""
