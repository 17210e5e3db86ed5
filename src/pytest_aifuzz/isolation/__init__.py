"""Runs a test body where a segfault, a hang or a memory blow-up cannot take the run down."""
