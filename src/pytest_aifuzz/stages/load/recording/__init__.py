"""Instruments a library, so that each use of an operator is kept as an instance.

The module of each library has `record(spool)`, which instruments it for the rest of the process, and a
function for each built-in source, which takes the spool too.
"""

#: By library, the sources that need neither a checkout nor the network.
BUILT_IN = {"onnx": ("node_cases",), "torch": ("op_db", "module_db"), "keras": ("docstrings",)}
