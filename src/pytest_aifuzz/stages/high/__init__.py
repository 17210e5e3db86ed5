"""Stage "high": optimisation patterns spliced into seed graphs, after OATest."""
