# Each is a project of its own, which runs when it is named: `pytest examples/hooks`.
collect_ignore = ["compiler_plugin", "fx_pass", "hooks", "toy_format"]
