"""Imports a user's own file, and makes a program of one of its objects.

This is the only place where a file is executed, and it happens only for the form `FILE.py:NAME`.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..core.case import Array
from ..core.errors import UsageError, choose
from ..core.format import load_format
from ..core.messages import clip, headline, is_ours
from ..remote.helper import HelperFailed, HelperProcess
from ..remote.server import hide_modules

#: By library, the module that knows its objects. That has:
#: `KINDS`, which names them for people; `watching()`, a context around the import; `takes(object)`;
#: `member(object, name)`; and `converted(object)`, which gives the format, the program, and its inputs' names.
_CONVERTERS = {"tvm": f"{__package__}.tvmscript.objects"}
_EXAMPLES = "example_inputs"


class Imported(NamedTuple):
    """A program that was taken from a user's file."""

    format: str
    program: Any
    #: What the file's `example_inputs()` gives, if it has that and was asked. A torch program always has its inputs.
    inputs: dict[str, Array] | None


def load(path: Path, name: str, with_examples: bool, input_files: Sequence[Path] = ()) -> Imported:
    """Return the program that `name` means in a Python file, or raise `UsageError`.

    The file runs in a helper process, so that neither its output nor a crash reaches this one. A function or module
    of torch becomes a program by being run, on the `input_files` if there are any.
    """
    if not path.is_file():
        raise UsageError(f"cannot import {path}: there is no such file")
    with closing(HelperProcess("it")) as helper:
        try:
            format, program, inputs = helper.call(
                __name__, _load.__name__, str(path), name, with_examples, [*map(str, input_files)]
            )
        except HelperFailed as error:
            raise UsageError(f"cannot take {name} from {path}: {clip(str(error), 2000)}") from error
    return Imported(format, load_format(format).decode(program), inputs)


def _load(path: str, name: str, with_examples: bool, input_files: list[str]) -> list[Any]:
    """In the helper process: return the fields of `Imported`, with the program encoded."""
    converters = _converters(wants_torch=b"torch" in Path(path).read_bytes())
    with ExitStack() as stack:
        for each in converters:
            stack.enter_context(each.watching())
        module = _as_user("importing it", lambda: _import(Path(path)))
    found = _look_up(module, name, converters)
    converter = _converter_for(found, converters)
    if converter is None and _is_torch_model(found):
        return _of_torch(found, module, input_files)
    if converter is None:
        kinds = ", or ".join([*(each.KINDS for each in converters), "a function or module of torch"])
        raise UsageError(f"it is of the type {type(found).__name__}, and must be {kinds}")
    format, program, signatures = converter.converted(found)
    inputs = None
    if with_examples and hasattr(module, _EXAMPLES):
        inputs = _named(_as_user(f"{_EXAMPLES}()", lambda: getattr(module, _EXAMPLES)()), signatures)
    return [format, load_format(format).encode(program), inputs]


def _is_torch_model(thing: object) -> bool:
    if sys.modules.get("torch") is None:
        return False
    from .torch_programs.objects import is_model

    return is_model(thing)


def _of_torch(found: Any, module: ModuleType, input_files: list[str]) -> list[Any]:
    """Return the fields of `Imported` for a function or module of torch."""
    from .input_files import read_as_they_are
    from .torch_programs.objects import of_object

    if input_files:
        given = read_as_they_are([*map(Path, input_files)])
    elif hasattr(module, _EXAMPLES):
        given = _as_user(f"{_EXAMPLES}()", lambda: getattr(module, _EXAMPLES)())
    else:
        raise UsageError(f"it has no inputs; give the file a function {_EXAMPLES}(), or use --inputs")
    program, inputs = of_object(found, given, partial(_as_user, "running it in eager"))
    return ["torch", load_format("torch").encode(program), inputs]


def _look_up(module: ModuleType, name: str, converters: list[ModuleType]) -> Any:
    """Return the object that a dotted name means, which may lead into one of a library's own containers."""
    first, *rest = name.split(".")
    if not hasattr(module, first):
        fitting = [key for key, value in vars(module).items() if _converter_for(value, converters)]
        fitting += [
            key
            for key, value in vars(module).items()
            if _is_torch_model(value) and key != _EXAMPLES and not key.startswith("_")
        ]
        first = choose("name", first, fitting)
    found = getattr(module, first)
    for word in rest:
        if converter := _converter_for(found, converters):
            found = converter.member(found, word)
        else:
            found = _as_user(f"reading {name}", partial(getattr, found, word))
    return found


def _converter_for(thing: object, converters: list[ModuleType]) -> ModuleType | None:
    return next((converter for converter in converters if converter.takes(thing)), None)


def _converters(wants_torch: bool) -> list[ModuleType]:
    """Return the converters of the installed libraries. TVM imports torch if it can, which takes longer than the rest."""
    if not wants_torch:
        hide_modules(["torch"])
    try:
        return [
            importlib.import_module(ours)
            for name, ours in _CONVERTERS.items()
            if importlib.util.find_spec(name)
        ]
    finally:
        if not wants_torch:
            del sys.modules["torch"]


def _import(path: Path) -> ModuleType:
    """Import a file under a name other than `__main__`, with its folder first on the path."""
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(path.absolute().parent))
    sys.argv = [str(path)]
    name = path.stem if path.stem not in sys.modules and path.stem.isidentifier() else "aifuzz_imported"
    loader = SourceFileLoader(name, str(path.absolute()))
    module = sys.modules[name] = importlib.util.module_from_spec(ModuleSpec(name, loader))
    module.__file__ = loader.path
    loader.exec_module(module)
    return module


def _as_user(doing: str, action: Callable[[], Any]) -> Any:
    """Run the user's code, and turn an error into a `UsageError` that says where in that code it has started."""
    try:
        return action()
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if not is_ours(f.filename)]
        own = next((f for f in frames if not f.filename.startswith("<")), None)
        place = f" at line {own.lineno} of {Path(own.filename).name}" if own else ""
        rest = "".join(str(error).strip().splitlines(keepends=True)[1:12])
        raise UsageError(f"{doing} fails{place}: {headline(error)}\n{rest}") from None


def _named(given: Any, signatures: list[list[str]]) -> dict[str, Array]:
    """Return example inputs by name. `signatures` are the lists of names for which values may be given in order."""
    if isinstance(given, Mapping):
        return {str(name): _array(value) for name, value in given.items()}
    values = list(given) if isinstance(given, list | tuple) else [given]
    for names in signatures:
        if len(names) == len(values):
            return dict(zip(names, map(_array, values), strict=True))
    raise UsageError(f"{_EXAMPLES}() gives {len(values)} values, and the program takes {signatures[0]}")


def _array(value: Any) -> Array:
    """Return a number, or the tensor of any library, as an array."""
    value = value.detach().cpu() if hasattr(value, "detach") else value
    array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
    if array.dtype.kind in "OUS":
        raise UsageError(f"{_EXAMPLES}() must give arrays and numbers, and gives a {type(value).__name__}")
    return array
