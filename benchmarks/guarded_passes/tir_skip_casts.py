"""Lets a cast of a cast convert the first one's operand."""

import tvm_ffi
from tvm import tirx

INTEGERS = ("int8", "int16", "int32", "int64")
FLOATS = ("float16", "float32", "float64")


def widens(source, target):
    return any(source in family and target in family[family.index(source) :] for family in (INTEGERS, FLOATS))


@tirx.transform.prim_func_pass(opt_level=0, name="SkipCasts")
class SkipCasts:
    def transform_function(self, function, module, context):
        return tvm_ffi.structural_map(function, (tirx.Cast, self.visit_cast))

    def visit_cast(self, outer):
        inner = outer.value
        if not isinstance(inner, tirx.Cast):
            return outer
        source, middle, target = str(inner.value.ty), str(inner.ty), str(outer.ty)
        if not {source, middle, target} <= {*INTEGERS, *FLOATS}:
            return outer
        # Guard: the first cast loses nothing.
        if not widens(source, middle):
            return outer
        return inner.value if source == target else tirx.Cast(target, inner.value)


transform = SkipCasts()
