"""The typed generator, which writes well-typed Relax programs backwards from the types of their results."""
