"""Reads the models that come from outside, checks them, and finds inputs for them."""
