"""Measures which code and which passes of a compiler a case reaches."""
