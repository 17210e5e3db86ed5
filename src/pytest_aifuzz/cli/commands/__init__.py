"""The subcommands of `aifuzz`. Each is a module with `declare` and `run`, whose docstring is its help."""
