"""Cuts one recorded call of a pass into patterns. It imports TVM, so it runs in a helper process."""

from __future__ import annotations

import math
import random
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np
import tvm
import tvm_ffi
from msgspec.structs import replace

from .....core.errors import InvalidProgram, Unevaluable
from .....core.format.contract import Promise
from .....core.messages import first_line
from .....programs.relax import contracts, editing, reducers, storage
from .....programs.relax import nodes as n
from .....programs.relax.builder import build
from .....programs.relax.cases import INPUTS, case_of, draw_inputs, is_defined
from .....programs.relax.grafting import signature
from .....programs.relax.lifting import program_of
from .....programs.relax.passes import stepped
from .....programs.relax.reader import read
from .....programs.relax.retyping import checked_run, retyped
from .....programs.tir.nodes import Kernel
from ...mined import PatternRecord
from .pass_calls import PassCall

#: In TVM's JSON, the folders of the file that a module was parsed from. They would name the user's machine.
_SOURCE_FOLDERS = re.compile(rb'("ir\.SourceName",\s*"data":\s*")(?:(?:[^"\\/]|\\[^/])*\\?/)+')
_MAX_ELEMENTS = 4096
#: The interpreter runs a kernel one element at a time.
_MAX_KERNEL_ELEMENTS = 64
_LONGEST_EXTENT = 8
_ATTRIBUTES = {INPUTS, "relax.force_pure"}


def _elements(program: n.Program) -> int:
    """Return the size of the largest tensor, counting a symbolic extent as 4."""
    types = [*program.main.parameters.values(), *(binding.type for binding in program.bindings)]
    return max(
        (math.prod(d if isinstance(d, int) else 4 for d in n.dims_of(type)) for type in types), default=0
    )


def _with_short_extents(program: n.Program) -> n.Program:
    """Replace long extents with short ones, in the same order."""
    extents = {d for type in program.main.parameters.values() for d in n.dims_of(type) if isinstance(d, int)}
    long = sorted(extent for extent in extents if extent > _LONGEST_EXTENT)
    free = [size for size in (4, 6, 8, 5, 7, 9, 10, 11, 12) if size not in extents][: len(long)]
    return editing.resized(program, dict(zip(long, sorted(free), strict=False)))


def _with_safe_ranges(program: n.Program) -> n.Program:
    """Bound the parameters so that they are safe as indices, divisors and arguments of a logarithm."""
    parameters = dict(program.main.parameters)
    for name, type in parameters.items():
        if isinstance(type, n.Tensor):
            parameters[name] = type.within(0.25, 0.875) if "float" in type.dtype else type.within(1, 1)
    return editing.with_main(program, parameters=parameters)


def _is_stub(kernel: Kernel) -> bool:
    """Return whether the kernel never writes its output, as in tests that only need its signature."""
    return f'"buffer":"{kernel.parameters[-1].name}"'.encode() not in msgspec.json.encode(kernel.body)


def _with_dead_bindings_marked(program: n.Program) -> n.Program:
    """Mark the bindings that nothing reads as dead on purpose, so that they stay in the program."""
    read_somewhere = n.reads(n.Tuple(tuple(program.functions.values())))

    def mark(node: Any) -> Any:
        return replace(node, dead=node.name not in read_somewhere) if isinstance(node, n.Binding) else node

    marked: n.Program = editing.everywhere(program, mark)
    return marked


def _runnable(program: n.Program) -> n.Program:
    """Return the program with its types inferred. Raise `Unevaluable` unless it has finite results on random inputs."""
    program = retyped(program, random.Random(0))
    draws = [draw_inputs(program, random.Random(seed)) for seed in range(3)]
    for inputs in draws:
        if not (
            is_defined(program, inputs) and all(np.isfinite(y).all() for y in checked_run(program, inputs))
        ):
            raise Unevaluable("its results are undefined or not finite")
    storage.check(program)
    # TVM must agree with the types that it has now.
    checked_run(read(build(program)), draws[0])
    return program


def native(module: Any, entry: str = "main") -> n.Program:
    """Return a function as a small program that the interpreter can run. Any error means that it has no such form."""
    program = read(module, entry)
    attributes = {name for function in program.functions.values() for name in function.attributes}
    if attributes - _ATTRIBUTES or any(map(_is_stub, program.kernels.values())) or not program.bindings:
        raise Unevaluable("it has stubs, or attributes for a later pass")
    program = editing.with_main(_with_dead_bindings_marked(program), result=None)
    if _elements(program) > _MAX_ELEMENTS and not program.kernels:
        program = _with_short_extents(program)
    if _elements(program) > (_MAX_KERNEL_ELEMENTS if program.kernels else _MAX_ELEMENTS):
        raise Unevaluable("it is too large")
    for candidate in (program, _with_safe_ranges(program)):
        with suppress(Unevaluable):
            return _runnable(candidate)
    raise Unevaluable("no inputs give it a meaning")


def _blocks(program: n.Program) -> Iterator[n.Program]:
    """Yield each block of `main` as a program of its own."""
    cut = reducers.cut(case_of(program, draw_inputs(program, random.Random(0)), ""))
    start = 0
    for bindings, _ in n.blocks(program.main.body):
        if part := cut.build(range(start, start + len(bindings))):
            yield program_of(part)
        start += len(bindings)


def _foreign(record: PassCall, module: Any, entry: str) -> n.Program:
    """Return a program that holds the recorded module as it is, and feeds its static tensor parameters."""
    parameters, result, _ = signature(module[entry])
    fed = {
        place: (name, type)
        for place, (name, type) in enumerate(parameters)
        if isinstance(type, n.Tensor) and type.static and type.dtype in n.DTYPES
        if getattr(module[entry].params[place].ty, "vdevice", None) is None
    }
    part = n.Foreign(
        _SOURCE_FOLDERS.sub(rb"\1", record.module),
        entry,
        tuple(fed),
        tuple(n.Var(name) for name, _ in fed.values()),
    )
    body = n.Body((n.Binding("recorded_result", part, result),), n.Var("recorded_result"))
    return n.Program(functions={"main": n.Function(dict(fed.values()), body)})


def _entries(record: PassCall, module: Any) -> list[str]:
    """Return the functions to cut: the one that the pass is given by name, else the public ones, else all."""
    functions = {
        str(k.name_hint): f for k, f in module.functions_items() if isinstance(f, tvm.relax.Function)
    }
    named = [
        value for value in (record.arguments or {}).values() if isinstance(value, str) and value in functions
    ]
    markers = {"global_symbol", "Codegen", "Primitive"}
    public = [name for name, f in functions.items() if set(f.attrs.keys()) & markers == {"global_symbol"}]
    return named[:1] or sorted(public or functions)


def _with_step(program: n.Program, record: PassCall, entry: str) -> n.Program:
    """Return the program with the recorded pass as its step, if that pass can be made again."""
    if record.arguments is None:
        return program
    arguments = dict(record.arguments)
    if not program.foreign:
        arguments |= {key: "main" for key, value in arguments.items() if value == entry}
        if arguments.get("entry_functions"):
            arguments["entry_functions"] = ["main"]
    return replace(program, steps=(n.Step(record.name, arguments),))


class _Candidates(NamedTuple):
    """The forms that one recorded function can take as a pattern, the best first."""

    #: Its blocks, if the pass works block by block and there are several.
    blocks: list[n.Program]
    #: The whole function in our form, if it has one.
    whole: n.Program | None
    foreign: n.Program


def _candidates(record: PassCall, module: Any, entry: str) -> _Candidates:
    """Return the forms of one function, each with the pass as its step."""
    contract = contracts.contract(record.name)
    blocks: list[n.Program] = []
    whole = None
    with suppress(Exception):  # Whatever the reason, the module can still be used as it is.
        program = native(module, entry)
        # Lowered code has no form here, and a pass that is part of a build would get other input.
        if contract.applies(program) and not contract.in_builds:
            if contract.by_block or record.by_block:
                blocks = list(_blocks(program))
            whole = program
    return _Candidates(
        [_with_step(block, record, entry) for block in blocks] if len(blocks) > 1 else [],
        _with_step(whole, record, entry) if whole else None,
        _with_step(_foreign(record, module, entry), record, entry),
    )


def _changes(program: n.Program) -> bool:
    """Return whether the pass still changes the module, now that it has been cut and built again."""
    module = build(program)
    tvm.relax.analysis.well_formed(module)
    inputs = None if program.foreign else draw_inputs(program, random.Random(0))
    for step in contracts.plan(program):
        digest = tvm_ffi.structural_hash(module)
        module = stepped(module, inputs, step.name, step.arguments, Promise.CRASH_ONLY)
        if step in program.steps:
            return bool(digest != tvm_ffi.structural_hash(module))
    return False


class _PatternChooser:
    """Chooses the forms of a recorded call that become patterns, and remembers why the latest was unusable."""

    def __init__(self, record: PassCall) -> None:
        self._record = record
        self.problem = "it has no function"

    def choose(self, candidates: _Candidates) -> list[PatternRecord]:
        """Return the blocks that the pass changes, else the whole function, else the module as it was recorded."""
        blocks = (self._pattern(block) for block in candidates.blocks)
        if hits := [pattern for pattern in blocks if pattern and not pattern.near_miss]:
            return hits
        whole = self._pattern(candidates.whole) if candidates.whole else None
        # If the pass changed the recorded module and leaves our form alone, the conversion has lost the pattern.
        if whole and not (whole.near_miss and self._record.changed):
            return [whole]
        foreign = self._pattern(candidates.foreign)
        return [foreign] if foreign else []

    def _pattern(self, program: n.Program) -> PatternRecord | None:
        """Return the program as a pattern, which is a near miss if the pass leaves it alone. None if it is unusable."""
        record = self._record
        try:
            storage.check(program)
            changed = _changes(program) if program.steps else record.changed
        except InvalidProgram as error:
            self.problem = str(error)
            return None
        except Exception as error:
            self.problem = f"{record.name} does not take the module again: {first_line(error)}"
            return None
        return PatternRecord(
            (record.name,), msgspec.json.encode(program), record.origin, near_miss=not changed
        )


def patterns(data: bytes) -> bytes:
    """Return the encoded patterns of an encoded `PassCall`. Raise an error that says why, if there are none."""
    record = msgspec.msgpack.decode(data, type=PassCall)
    if record.arguments is None and hasattr(tvm.relax.transform, record.name):
        raise ValueError(f"an argument of {record.name} is code or a TVM object")
    module = tvm.ir.load_json(record.module.decode())
    chooser = _PatternChooser(record)
    found: list[PatternRecord] = []
    for entry in _entries(record, module):
        try:
            found += chooser.choose(_candidates(record, module, entry))
        except Unevaluable as error:
            chooser.problem = str(error)
    if not found:
        raise ValueError(chooser.problem)
    return msgspec.msgpack.encode(found)


def given(text: str, scripted: bool, target: str) -> bytes:
    """Convert a user's program, from screened TVMScript or TVM's JSON. If `target` is a pass of TVM's, it is a step."""
    module = tvm.script.from_source(text) if scripted else tvm.ir.load_json(text)
    if not isinstance(module, tvm.IRModule):
        module = tvm.IRModule({"main": module})
    program = editing.with_main(native(module), attributes={})
    if not (target and hasattr(tvm.relax.transform, target)):
        return msgspec.json.encode(program)
    try:
        getattr(tvm.relax.transform, target)()
    except TypeError as error:
        raise ValueError(f"{target} needs arguments; record a test of it with --aifuzz-record") from error
    return msgspec.json.encode(replace(program, steps=(n.Step(target),)))


def imported(model: bytes) -> bytes:
    """Convert an ONNX model with TVM's own importer."""
    import onnx
    from tvm.relax.frontend.onnx import from_onnx

    return msgspec.json.encode(
        editing.with_main(native(from_onnx(onnx.load_from_string(model))), attributes={})
    )
