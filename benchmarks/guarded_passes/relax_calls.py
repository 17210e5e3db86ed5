"""Looks at Relax calls, and makes a pass of a function that rewrites them."""

import tvm
from tvm import relax


def is_call(expr, *names):
    return isinstance(expr, relax.Call) and isinstance(expr.op, tvm.ir.Op) and expr.op.name in names


def extents(expr):
    """Return the extents of a tensor, or None if they are unknown."""
    shape = expr.ty.shape if isinstance(expr.ty, relax.TensorType) else None
    return list(shape.values) if isinstance(shape, relax.ShapeExpr) else None


def dtype(expr):
    return str(expr.ty.dtype) if isinstance(expr.ty, relax.TensorType) else ""


@relax.expr_functor.mutator
class Peephole(relax.PyExprMutator):
    """Gives `rewrite` each call, and a function that finds the definition of a variable in the same block."""

    def __init__(self, module, rewrite):
        super().__init__(module)
        self.rewrite, self.bound = rewrite, set()

    def visit_binding_block(self, block):
        # A dataflow variable is out of scope in other blocks.
        outer, self.bound = self.bound, {binding.var for binding in block.bindings}
        is_dataflow = isinstance(block, relax.DataflowBlock)
        result = self.visit_dataflow_block_(block) if is_dataflow else self.visit_binding_block_(block)
        self.bound = outer
        return result

    def definition(self, expr):
        return self.lookup_binding(expr) if isinstance(expr, relax.Var) and expr in self.bound else expr

    def visit_call_(self, call):
        call = self.visit_expr_post_order(call)
        result = self.rewrite(call, self.definition)
        return call if result is None else result


def peephole(rewrite):
    @relax.transform.function_pass(opt_level=0, name=rewrite.__name__)
    def run(function, module, context):
        return Peephole(module, rewrite).visit_expr(function)

    return run
