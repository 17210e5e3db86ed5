"""Moves a constant factor behind a rectifier, where the next layer can absorb it."""

from functools import partial

import numpy as np
import tvm
from relax_calls import Peephole, is_call
from tvm import relax


def commutes_with_relu(factor):
    if not isinstance(factor, tvm.ir.GenericConst):
        return False
    values = factor.value.numpy()
    if values.dtype not in (np.float32, np.float64) or not np.isfinite(values).all():
        return False
    # Guard: no factor is negative.
    if (values < 0).any():
        return False
    return bool(values.all())


def sink_scale(call, definition):
    if is_call(call, "relax.nn.relu") and is_call(product := definition(call.args[0]), "relax.multiply"):
        for data, factor in (product.args, list(product.args)[::-1]):
            if commutes_with_relu(definition(factor)):
                return relax.op.multiply(relax.op.nn.relu(data), factor)
    return None


def apply(rewrite, module):
    module["main"] = Peephole(module, rewrite).visit_expr(module["main"])
    return module


transform = partial(apply, sink_scale)
