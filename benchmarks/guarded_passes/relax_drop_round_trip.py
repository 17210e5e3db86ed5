"""Removes a conversion to another dtype and back."""

import numpy as np
from relax_calls import dtype
from tvm import relax
from tvm.relax.dpl import is_op, rewrite_call, wildcard

PLAIN = {"bool", "int8", "uint8", "int16", "int32", "int64", "float16", "float32", "float64"}

source = wildcard()
there = is_op("relax.astype")(source)
back = is_op("relax.astype")(there)


def holds_all(narrow, wide):
    # NumPy calls the cast from int64 to float64 safe, although it rounds.
    return narrow == wide or (narrow != "int64" and np.can_cast(narrow, wide))


def is_local(expr):
    return isinstance(expr, relax.DataflowVar)


def rewrite(call, matches):
    if not isinstance(call, relax.Call):
        return call
    start, middle = dtype(matches[source]), dtype(call.args[0])
    if start != str(call.attrs.dtype) or not {start, middle} <= PLAIN:
        return call
    # Guard: the dtype in the middle holds every value.
    if not holds_all(start, middle):
        return call
    # A dataflow variable may be out of scope where the first result is not.
    return (
        matches[source]
        if isinstance(call.args[0], relax.DataflowVar) or not is_local(matches[source])
        else call
    )


@relax.transform.function_pass(opt_level=0, name="DropRoundTrip")
def transform(function, module, context):
    return rewrite_call(back, rewrite, function)
