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
    """As JSON, with variables by name. Raises `TypeError` for callbacks, tensors and the like."""
    value = value.name if isinstance(value, tvm.ir.Var) else value
    value = value.value if isinstance(value, tvm.tirx.IntImm) else value
    if isinstance(value, Mapping):
        return {str(_plain(key)): _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    if value is None or isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
        return str.__str__(value) if isinstance(value, str) else value
    raise TypeError


def _arguments(factory: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, Any] | None:
    """Those that can be stored. None if another is needed too."""
    found = {}
    signature = inspect.signature(factory)
    for name, value in signature.bind(*args, **kwargs).arguments.items():
        try:
            # The values of parameters, and patterns to fuse, are made anew for each context.
            found[name] = _plain(list(value) if name == "params" else [] if name == "patterns" else value)
        except TypeError:
            if signature.parameters[name].default is inspect.Parameter.empty:
                return None
    return {name: value for name, value in found.items() if name not in ("args", "kwargs")}


class _Recorder:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        #: By handle. Each pass is kept alive, so that no other gets its handle.
        self._made: dict[int, tuple[Any, str, dict[str, Any] | None]] = {}
        self._call = tvm.transform.Pass.__call__

    def _note(self, made: Any, name: str, factory: Callable[..., Any], args: Any, kwargs: Any) -> None:
        with suppress(TypeError, ValueError, AttributeError):
            self._made[made.__chandle__()] = made, name, _arguments(factory, args, kwargs)

    def _wrap(self, owner: Any, name: str, factory: Any) -> None:
        if inspect.isclass(factory):
            construct = factory.__init__

            @functools.wraps(construct)
            def __init__(made: Any, *args: Any, **kwargs: Any) -> None:
                construct(made, *args, **kwargs)
                if isinstance(made, tvm.transform.Pass):
                    self._note(made, name, functools.partial(construct, made), args, kwargs)

            factory.__init__ = __init__  # type: ignore[method-assign,assignment]
            return

        @functools.wraps(factory)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            self._note(made := factory(*args, **kwargs), name, factory, args, kwargs)
            return made

        setattr(owner, name, wrapper)

    def install(self) -> None:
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
    """For the rest of the process. It must come before the tests import the factories."""
    _Recorder(spool).install()
