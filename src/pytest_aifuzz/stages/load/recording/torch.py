"""Records torch's functions, methods and modules."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.overrides import TorchFunctionMode

from ....core.files.spool import Spool
from ....programs.calls.call import Value
from ....programs.torch.names import name_of, public_names
from ....programs.torch.template import allowed
from ....programs.torch.values import Encoder
from .calls import Encoded, observe

#: Variation gives the other types.
_OP_DTYPES = (torch.float32, torch.int64, torch.float16, torch.bool, torch.uint8)
_MODULE_DTYPES = (torch.float32, torch.float16)
_CONSTRUCTED: WeakKeyDictionary[Any, tuple[tuple[Any, ...], dict[str, Any]]] = WeakKeyDictionary()


def _encode_special(x: Any, encoder: Encoder) -> Value:
    """Encode a module or a function that is passed as an argument. Return None for anything else."""
    if isinstance(x, torch.nn.Module) and x in _CONSTRUCTED and type(x) in public_names():
        args, kwargs = encoder.arguments(*_CONSTRUCTED[x])
        return {"new": public_names()[type(x)], "args": args, "kwargs": kwargs}
    return {"name": public_names()[x]} if inspect.isroutine(x) and x in public_names() else None


def _is_tensors(result: Any) -> bool:
    if isinstance(result, list | tuple):
        return bool(result) and all(y is None or _is_tensors(y) for y in result)
    return isinstance(result, torch.Tensor) and result.layout == torch.strided


def _call(
    spool: Spool, name: str, function: Callable[..., Any], args: Any, kwargs: Any, init: Any = None
) -> Any:
    """Run and record one call. `init` has the arguments of the constructor, if it is a call of a module."""

    def encode() -> Encoded:
        keywords = dict(kwargs)
        if keywords.pop("out", None) is not None:
            raise ValueError("the result goes into an operand")
        return Encoder(_encode_special).call(name, args, keywords, init)

    return observe(spool, encode, lambda: function(*args, **kwargs), _is_tensors)


class _FunctionRecorder(TorchFunctionMode):  # type: ignore[misc]
    """Records every call of an allowed function or method while it is active."""

    def __init__(self, spool: Spool) -> None:
        super().__init__()
        self._spool = spool

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self._spool.busy and allowed(name := name_of(func)):
            return _call(self._spool, name, func, args, kwargs or {})
        return func(*args, **kwargs or {})


def _record_modules(spool: Spool) -> None:
    """Wrap the built-in modules, so that each call is recorded with the arguments that made the module."""

    def constructor(original: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(original)
        def construct(module: Any, *args: Any, **kwargs: Any) -> None:
            with spool.paused():
                original(module, *args, **kwargs)
            with suppress(TypeError):  # The outermost constructor ends last. Some modules have no hash.
                _CONSTRUCTED[module] = args, kwargs

        return construct

    containers = {torch.nn.Module, torch.nn.Sequential}
    classes = {
        kind for kind in public_names() if isinstance(kind, type) and issubclass(kind, torch.nn.Module)
    } - containers
    for kind, original in [(kind, kind.__init__) for kind in classes]:  # type: ignore[misc]
        kind.__init__ = constructor(original)  # type: ignore[misc]
    forward = torch.nn.Module.__call__

    @functools.wraps(forward)
    def call(module: Any, *args: Any, **kwargs: Any) -> Any:
        if type(module) not in classes or module not in _CONSTRUCTED:
            return forward(module, *args, **kwargs)
        return _call(
            spool,
            public_names()[type(module)],
            functools.partial(forward, module),
            args,
            kwargs,
            _CONSTRUCTED[module],
        )

    torch.nn.Module.__call__ = call


def record(spool: Spool) -> None:
    """Record the calls of torch's functions, methods and modules, for the rest of the process."""
    _record_modules(spool)
    _FunctionRecorder(spool).__enter__()


def _samples(draw: Callable[[], Any], errors: list[Exception]) -> Iterator[Any]:
    """Yield the samples of `draw`, and note its error: it may need a package or a device that is not here."""
    torch.default_generator.manual_seed(0)
    try:
        yield from draw()
    except Exception as error:
        errors.append(error)


def _raise_if_most_failed(errors: list[Exception], entries: int) -> None:
    if len(errors) > entries:
        raise errors[0]


def op_db(spool: Spool) -> None:
    """Record the samples of the operator database that torch tests itself with."""
    from torch.testing._internal.common_methods_invocations import op_db as entries

    torch.set_num_threads(1)
    errors: list[Exception] = []
    for entry in entries:
        spool.test = f"op_db: {entry.full_name}"
        # Most entries are the public function itself. The others wrap one, and the mode sees which.
        name = f"torch.{entry.name}"
        direct = allowed(name) and functools.reduce(getattr, entry.name.split("."), torch) is entry.op
        for dtype in (d for d in _OP_DTYPES if d in entry.supported_dtypes("cpu")):
            # `sample_inputs` reads the stack for each sample, which takes ten times as long.
            for sample in _samples(
                functools.partial(entry.sample_inputs_func, entry, "cpu", dtype, False), errors
            ):
                args, kwargs = (sample.input, *sample.args), sample.kwargs
                with suppress(Exception):
                    if direct:
                        _call(spool, name, entry.op, args, kwargs)
                    else:
                        with _FunctionRecorder(spool):
                            entry.op(*args, **kwargs)
    _raise_if_most_failed(errors, len(entries))


def module_db(spool: Spool) -> None:
    """Record the samples of the module database that torch tests itself with."""
    from torch.testing._internal.common_modules import module_db as entries

    torch.set_num_threads(1)
    errors: list[Exception] = []
    _record_modules(spool)
    for entry in entries:
        spool.test = f"module_db: {entry.name}"
        for dtype in _MODULE_DTYPES:
            options = {"device": "cpu", "dtype": dtype, "requires_grad": False, "training": False}
            for sample in _samples(functools.partial(entry.module_inputs_func, entry, **options), errors):
                made, given = sample.constructor_input, sample.forward_input
                with suppress(Exception), torch.no_grad():
                    entry.module_cls(*made.args, **made.kwargs).to(dtype).eval()(*given.args, **given.kwargs)
    _raise_if_most_failed(errors, len(entries))
