"""The heuristics of the loop, one to a file. `policy` says what each can do."""
