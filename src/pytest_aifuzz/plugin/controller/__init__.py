"""The hooks of the process that owns the terminal: the start of a run, its end, and its reports."""
