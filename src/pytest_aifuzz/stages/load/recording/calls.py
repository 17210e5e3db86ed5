"""Records one call of an operator, for torch and Keras alike."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from ....core.case import Array
from ....core.files.spool import Spool
from ....programs.calls.call import Call, has_tensor, plain
from ....programs.calls.library import adapter_of
from ....programs.calls.reference import try_out
from ..instance import Instance, data_dtypes, identify, keep, subspace, tensor_subspaces

Encoded = tuple[Call, dict[str, Array]]


def observe(
    spool: Spool, encode: Callable[[], Encoded], run: Callable[[], Any], wanted: Callable[[Any], bool]
) -> Any:
    """Run one call for a test, and keep it if it succeeds with a result that is `wanted`.

    It is encoded first, since it may write to its operands. Whatever goes wrong there must not reach the test.
    """
    if spool.busy:
        return run()
    with spool.paused():
        instance = None
        with suppress(Exception):
            instance = _instance(spool, *encode())
        result = run()
        with suppress(Exception):
            if instance and wanted(result):
                # Not all that runs on arrays can be part of a functional model.
                if instance.op.startswith("keras."):
                    try_out("keras", instance.program, instance.arrays())
                spool.add(instance)
        return result


def _instance(spool: Spool, call: Call, arrays: dict[str, Array]) -> Instance | None:
    """Return a call as an instance, or None if it is recorded already or names something that is not allowed."""
    program = msgspec.json.encode(call)
    # Tests draw most values at random, but an integer that stands alone is a parameter.
    id = identify(program, [x.item() for x in arrays.values() if x.dtype.kind == "i" and not x.ndim])
    if spool.has(id) or not all(map(adapter_of(call.library).allowed, call.names())):
        return None
    subspaces = _subspaces(call.init_args or (), call.init_kwargs, "init ") | _subspaces(
        call.args, call.kwargs, ""
    )
    for name, x in arrays.items():
        subspaces |= tensor_subspaces(name, x)
    inputs = {name: keep(arrays[name]) for name in call.inputs}
    return Instance(call.target, program, inputs, subspaces, data_dtypes(arrays), spool.origin, id)


def _subspaces(args: Sequence[Any], kwargs: Mapping[str, Any], prefix: str) -> dict[str, str]:
    """Return the class of each argument, by its place or keyword."""
    return {
        f"{prefix}{key}": "tensor" if has_tensor(value) else subspace(plain(value))
        for key, value in (*enumerate(args), *kwargs.items())
    }
