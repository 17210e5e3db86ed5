"""Keras programs, on the torch backend."""
