"""How far a compiler's outputs may differ from the reference's without being wrong."""
