"""Instruments TVM, so that each pass that a test runs is kept, with its arguments and the module before it.

Importing this imports TVM. A `PassInstrument` would see neither the arguments nor the names of the factories.
"""

from __future__ import annotations

import functools
import inspect
import math
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import tvm
import tvm_ffi
from tvm import relax

from .....core.files.spool import Spool
from .pass_calls import PassCall

_TVM = os.path.dirname(tvm.__file__) + os.sep
_NOT_FACTORIES = {"DataflowBlockPass", "FunctionPass", "FusionPattern", "PatternCheckContext"}


def _plain(value: Any) -> Any:
    """Return a value as JSON can hold it, with variables by name. Raise `TypeError` for callbacks, tensors and so on."""
    if isinstance(value, tvm.ir.Var):
        value = value.name
    if isinstance(value, tvm.tirx.IntImm):
        value = value.value
    if isinstance(value, Mapping):
        return {str(_plain(key)): _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    if isinstance(value, str):
        return str.__str__(value)
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise TypeError


def _arguments(factory: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, Any] | None:
    """Return the arguments of a pass's factory that can be stored, or None if it needs another too."""
    found = {}
    signature = inspect.signature(factory)
    for name, value in signature.bind(*args, **kwargs).arguments.items():
        try:
            # The values of parameters, and patterns to fuse, are made anew for each context.
            if name == "params":
                value = list(value)
            elif name == "patterns":
                value = []
            found[name] = _plain(value)
        except TypeError:
            if signature.parameters[name].default is inspect.Parameter.empty:
                return None
    return {name: value for name, value in found.items() if name not in ("args", "kwargs")}


class _PassRecorder:
    """Remembers how each pass was made, and adds a `PassCall` to the spool each time that one runs."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        #: By handle. Each pass is kept alive, so that no other gets its handle.
        self._made: dict[int, tuple[Any, str, dict[str, Any] | None]] = {}
        self._call = tvm.transform.Pass.__call__

    def _remember(self, made: Any, name: str, factory: Callable[..., Any], args: Any, kwargs: Any) -> None:
        with suppress(TypeError, ValueError, AttributeError):
            self._made[made.__chandle__()] = made, name, _arguments(factory, args, kwargs)

    def _wrap(self, owner: Any, name: str, factory: Any) -> None:
        """Replace a function that makes a pass, or the constructor of a class of passes, with one that remembers it."""
        if inspect.isclass(factory):
            construct = factory.__init__

            @functools.wraps(construct)
            def __init__(made: Any, *args: Any, **kwargs: Any) -> None:
                construct(made, *args, **kwargs)
                if isinstance(made, tvm.transform.Pass):
                    self._remember(made, name, functools.partial(construct, made), args, kwargs)

            factory.__init__ = __init__  # type: ignore[method-assign,assignment]
            return

        @functools.wraps(factory)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            made = factory(*args, **kwargs)
            self._remember(made, name, factory, args, kwargs)
            return made

        setattr(owner, name, wrapper)

    def install(self) -> None:
        """Wrap every factory of a Relax pass, and the method that runs a pass."""
        for owner in (relax.transform, relax.transform.transform):
            for name, factory in list(vars(owner).items()):
                wrappable = inspect.isfunction(factory) or (
                    owner is relax.transform and inspect.isclass(factory)
                )
                if wrappable and name[0].isupper() and name not in _NOT_FACTORIES:
                    self._wrap(owner, name, factory)

        def __call__(transform: Any, module: Any) -> Any:
            __tracebackhide__ = True
            # TVM's own pipelines run their passes on whatever a test builds, which says nothing about them.
            if self._spool.busy or sys._getframe(1).f_code.co_filename.startswith(_TVM):
                return self._call(transform, module)
            with self._spool.paused():
                return self._run(transform, module)

        tvm.transform.Pass.__call__ = __call__

    def _run(self, transform: Any, module: Any) -> Any:
        """Run a pass for the test and record the call. Of a `Sequential`, record each part."""
        __tracebackhide__ = True
        _, name, arguments = self._made.get(transform.__chandle__(), (None, "", None))
        if not name and isinstance(transform, tvm.transform.Sequential):
            result = self._call(transform, module)
            with suppress(Exception):  # Once more, a pass at a time, to see what each one got.
                functools.reduce(lambda so_far, part: self._run(part, so_far), transform.passes, module)
            return result
        before = None
        with suppress(Exception):
            if any(isinstance(function, relax.Function) for function in module.functions.values()):
                # Some passes change their input in place.
                before, digest = tvm.ir.save_json(module).encode(), tvm_ffi.structural_hash(module)
        result = self._call(transform, module)
        if before:
            self._spool.add(
                PassCall(
                    name or str(transform.info.name),
                    arguments,
                    before,
                    changed=digest != tvm_ffi.structural_hash(result),
                    by_block=isinstance(transform, relax.transform.DataflowBlockPass),
                    origin=self._spool.origin,
                )
            )
        return result


def record(spool: Spool) -> None:
    """Record passes for the rest of the process. Call this before the tests import the factories."""
    _PassRecorder(spool).install()
