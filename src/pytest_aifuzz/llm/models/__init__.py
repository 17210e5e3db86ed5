"""The language models that can be asked: one behind an endpoint, or one in this process."""
