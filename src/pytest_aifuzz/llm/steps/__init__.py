"""The four steps of `aifuzz llm`, in order: constraints, seeds, patterns and mutants."""
