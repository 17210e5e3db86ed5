"""The parts that prompts are made of, and the forms in which a model answers."""
