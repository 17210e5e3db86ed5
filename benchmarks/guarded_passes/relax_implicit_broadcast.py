"""Leaves a broadcast to the binary operator that reads it."""

from relax_calls import Peephole, extents, is_call
from tvm import relax
from tvm import transform as passes
from tvm_ffi import structural_equal

BINARY = ("relax.add", "relax.subtract", "relax.multiply", "relax.maximum", "relax.minimum")


@passes.module_pass(opt_level=0, name="ImplicitBroadcast")
class ImplicitBroadcast:
    def transform_module(self, module, context):
        mutator = Peephole(module, self.rewrite)
        for name, function in module.functions_items():
            if isinstance(function, relax.Function):
                mutator.builder_.update_func(name, mutator.visit_expr(function))
        return mutator.builder_.get()

    def rewrite(self, call, definition):
        if not is_call(call, *BINARY) or extents(call) is None:
            return None
        for side in (0, 1):
            inner, operands = definition(call.args[side]), list(call.args)
            if not is_call(inner, "relax.broadcast_to"):
                continue
            operands[side] = inner.args[0]
            if not all(map(self.is_static, operands)):
                continue
            # Guard: the other operand has the whole shape.
            if not structural_equal(extents(operands[1 - side]), extents(call)):
                continue
            return relax.Call(call.op, operands)
        return None

    def is_static(self, tensor):
        shape = extents(tensor)
        return shape is not None and all(hasattr(extent, "value") for extent in shape)


transform = ImplicitBroadcast()
