"""torch and Keras cases for the tests."""

import numpy as np

from pytest_aifuzz.programs.calls.call import Call, Tensor
from pytest_aifuzz.programs.calls.cases import accepted
from pytest_aifuzz.results.findings.store import case_files


def call_of(target, *args, init=None, **kwargs):
    """Arrays among the arguments become inputs. `init` are a layer's keywords."""
    arrays = {}

    def value(x):
        if isinstance(x, np.ndarray):
            arrays[f"x{len(arrays)}"] = x
            return {"tensor": f"x{len(arrays) - 1}"}
        return {"tuple": [*map(value, x)]} if isinstance(x, tuple) else x

    args, kwargs = [*map(value, args)], {key: value(x) for key, x in kwargs.items()}
    call = Call(
        target=target,
        init_args=None if init is None else [],
        init_kwargs={key: value(x) for key, x in (init or {}).items()},
        args=args,
        kwargs=kwargs,
        tensors={name: Tensor(x.dtype.name, x.shape) for name, x in arrays.items()},
    )
    case = accepted(call, arrays, "a test")
    assert case, f"{target} refuses its arguments"
    return case


def floats(*shape, dtype="float32"):
    return np.random.default_rng(0).uniform(-4, 4, shape).astype(dtype)


def saved(case, folder):
    """The arguments of `aifuzz check` for the case."""
    for name, data in case_files(case).items():
        (folder / name).write_bytes(data)
    return folder / "program.json", "--inputs", folder / "inputs.npz"
