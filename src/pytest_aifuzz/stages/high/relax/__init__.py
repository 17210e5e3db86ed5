"""Type-directed generation of Relax programs."""
