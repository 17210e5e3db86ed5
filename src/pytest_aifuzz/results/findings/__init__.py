"""Saved findings: their folders, how they are read and written, and which of them are one bug."""
