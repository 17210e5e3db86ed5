"""Merges two clips into one to the intersection of their ranges."""

from relax_calls import dtype
from tvm import relax, tirx


def bounds(expr):
    """Return the range of a clip with constant bounds, or None."""
    if not isinstance(expr, relax.Call) or getattr(expr.op, "name", "") != "relax.clip":
        return None
    if not all(isinstance(bound, tirx.IntImm | tirx.FloatImm) for bound in expr.args[1:]):
        return None
    low, high = (bound.value for bound in expr.args[1:])
    return (low, high) if low <= high else None


@relax.expr_functor.mutator
class MergeClips(relax.PyExprMutator):
    def visit_call_(self, call):
        call = self.visit_expr_post_order(call)
        second = bounds(call)
        if second is None or not isinstance(call.args[0], relax.DataflowVar):
            return call
        inner = self.lookup_binding(call.args[0])
        first = bounds(inner)
        if first is None or not dtype(call).startswith("float"):
            return call
        low, high = max(first[0], second[0]), min(first[1], second[1])
        # Guard: the ranges overlap.
        if low > high:
            return call
        return relax.op.clip(inner.args[0], low, high)


@relax.transform.function_pass(opt_level=0, name="MergeClips")
def transform(function, module, context):
    return MergeClips(module).visit_expr(function)
