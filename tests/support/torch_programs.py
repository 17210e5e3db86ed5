"""Makes cases of whole torch programs from short lines."""

import numpy as np

from pytest_aifuzz.programs.calls.call import Tensor
from pytest_aifuzz.programs.torch_programs.editing import accepted
from pytest_aifuzz.programs.torch_programs.program import Program, Statement


def line(results, method, *args, **kwargs):
    """A call of a method of tensors, or of a dotted name. A string among its arguments names a tensor."""

    def value(x):
        if isinstance(x, slice):
            return {"slice": [x.start, x.stop, x.step]}
        return {"tensor": x} if isinstance(x, str) else x

    target = method if "." in method else f"torch.Tensor.{method}"
    return Statement(target, [value(x) for x in args], kwargs, results)


def program_of(body, returns, inputs, **fields):
    tensors = {name: Tensor(x.dtype.name, x.shape) for name, x in inputs.items()}
    return Program(tensors=tensors, body=body, returns=returns, **fields)


def case_of(body, returns, inputs, **fields):
    """The case, or None if it has no single right answer."""
    return accepted(program_of(body, returns, inputs, **fields), inputs, "a test")


def counting(*shape, dtype="float32"):
    return np.arange(np.prod(shape, dtype=int), dtype=dtype).reshape(shape)
