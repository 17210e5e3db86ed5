"""Fuzz a Relax pass of your own. The result must be well-formed, and compute the same."""

import pytest

import aifuzz

tvm = pytest.importorskip("tvm")
relax = tvm.relax

#: Applying one of these twice is the same as applying it once.
IDEMPOTENT = {"relax.abs", "relax.ceil", "relax.floor", "relax.nn.relu"}


@relax.expr_functor.mutator
class DropRepeats(relax.PyExprMutator):
    def visit_call_(self, call):
        call = self.visit_expr_post_order(call)
        if getattr(call.op, "name", None) in IDEMPOTENT and isinstance(call.args[0], relax.Var):
            inner = self.lookup_binding(call.args[0])
            if isinstance(inner, relax.Call) and inner.op == call.op:
                return call.args[0]
        return call


@relax.transform.function_pass(opt_level=0, name="DropRepeats")
def drop_repeats(function, module, context):
    return DropRepeats(module).visit_expr(function)


@aifuzz.stage("high", format="relax")
def test_drop_repeats(case):
    aifuzz.check_pass(case, drop_repeats)
