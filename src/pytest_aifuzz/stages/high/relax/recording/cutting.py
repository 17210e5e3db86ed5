"""From one recorded call of a pass to patterns, for a `HelperProcess`. Importing this imports TVM."""

from __future__ import annotations

import math
import random
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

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
    types = [*program.main.parameters.values(), *(binding.type for binding in program.bindings)]
    return max(
        (math.prod(d if isinstance(d, int) else 4 for d in n.dims_of(type)) for type in types), default=0
    )


def _smaller(program: n.Program) -> n.Program:
    """Long extents become short ones, in the same order."""
    extents = {d for type in program.main.parameters.values() for d in n.dims_of(type) if isinstance(d, int)}
    long = sorted(extent for extent in extents if extent > _LONGEST_EXTENT)
    free = [size for size in (4, 6, 8, 5, 7, 9, 10, 11, 12) if size not in extents][: len(long)]
    return editing.resized(program, dict(zip(long, sorted(free), strict=False)))


def _mild(program: n.Program) -> n.Program:
    """With parameters that are safe as indices, divisors and arguments of a logarithm."""
    parameters = {
        name: type.within(*((0.25, 0.875) if "float" in type.dtype else (1, 1)))
        if isinstance(type, n.Tensor)
        else type
        for name, type in program.main.parameters.items()
    }
    return editing.with_main(program, parameters=parameters)


def _is_stub(kernel: Kernel) -> bool:
    return f'"buffer":"{kernel.parameters[-1].name}"'.encode() not in msgspec.json.encode(kernel.body)


def native(module: Any, entry: str = "main") -> n.Program:
    """The function as a small program that the interpreter can run. Raises any error if it has no such form."""
    program = read(module, entry)
    attributes = {name for function in program.functions.values() for name in function.attributes}
    if attributes - _ATTRIBUTES or any(map(_is_stub, program.kernels.values())) or not program.bindings:
        raise Unevaluable("it has stubs, or attributes for a later pass")
    read_somewhere = n.reads(n.Tuple(tuple(program.functions.values())))
    program = editing.everywhere(
        program,
        lambda node: (
            replace(node, dead=node.name not in read_somewhere) if isinstance(node, n.Binding) else node
        ),
    )
    program = editing.with_main(program, result=None)
    if _elements(program) > _MAX_ELEMENTS and not program.kernels:
        program = _smaller(program)
    if _elements(program) > (_MAX_KERNEL_ELEMENTS if program.kernels else _MAX_ELEMENTS):
        raise Unevaluable("it is too large")
    for candidate in (program, _mild(program)):
        with suppress(Unevaluable):
            candidate = retyped(candidate, random.Random(0))
            draws = [draw_inputs(candidate, random.Random(seed)) for seed in range(3)]
            if all(
                is_defined(candidate, x) and all(np.isfinite(y).all() for y in checked_run(candidate, x))
                for x in draws
            ):
                storage.check(candidate)
                # TVM must agree with the types that it has now.
                checked_run(read(build(candidate)), draws[0])
                return candidate
    raise Unevaluable("no inputs give it a meaning")


def _blocks(program: n.Program) -> Iterator[n.Program]:
    """Each block of `main` as a program of its own."""
    cut = reducers.cut(case_of(program, draw_inputs(program, random.Random(0)), ""))
    start = 0
    for bindings, _ in n.blocks(program.main.body):
        if part := cut.build(range(start, start := start + len(bindings))):
            yield program_of(part)


def _foreign(record: PassCall, module: Any, entry: str) -> n.Program:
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
    if record.arguments is None:
        return program
    arguments = dict(record.arguments)
    if not program.foreign:
        arguments |= {key: "main" for key, value in arguments.items() if value == entry}
        arguments |= {"entry_functions": ["main"]} if arguments.get("entry_functions") else {}
    return replace(program, steps=(n.Step(record.name, arguments),))


def _usable(record: PassCall, module: Any, entry: str) -> list[n.Program]:
    terms = contracts.contract(record.name)
    with suppress(Exception):  # Whatever the reason, the module can still be used as it is.
        program = native(module, entry)
        # Lowered code has no form here, and a pass that is part of a build would get other input.
        if terms.applies(program) and not terms.in_builds:
            parts = [*_blocks(program)] if terms.by_block or record.by_block else []
            return [*(parts if len(parts) > 1 else []), program, _foreign(record, module, entry)]
    return [_foreign(record, module, entry)]


def _changes(program: n.Program) -> bool:
    """Whether the pass still changes the module, now that it has been cut and built again."""
    module = build(program)
    tvm.relax.analysis.well_formed(module)
    inputs = None if program.foreign else draw_inputs(program, random.Random(0))
    for step in contracts.plan(program):
        digest = tvm_ffi.structural_hash(module)
        module = stepped(module, inputs, step.name, step.arguments, Promise.CRASH_ONLY)
        if step in program.steps:
            return bool(digest != tvm_ffi.structural_hash(module))
    return False


def patterns(data: bytes) -> bytes:
    """Raises an error whose text says why there are none."""
    record = msgspec.msgpack.decode(data, type=PassCall)
    if record.arguments is None and hasattr(tvm.relax.transform, record.name):
        raise ValueError(f"an argument of {record.name} is code or a TVM object")
    module, found, problem = tvm.ir.load_json(record.module.decode()), [], "it has no function"
    for entry in _entries(record, module):
        try:
            candidates = [_with_step(program, record, entry) for program in _usable(record, module, entry)]
        except Unevaluable as error:
            problem = str(error)
            continue
        kept: list[tuple[n.Program, bool]] = []
        for index, program in enumerate(candidates):
            # Blocks that the pass changes stand for their function, and a form of ours for the foreign one.
            if kept and index >= len(candidates) - 2:
                break
            try:
                storage.check(program)
                changed = _changes(program) if program.steps else record.changed
            except InvalidProgram as error:
                problem = str(error)
            except Exception as error:
                problem = f"{record.name} does not take the module again: {first_line(error)}"
            else:
                if changed or program.foreign or (not record.changed and index == len(candidates) - 2):
                    kept.append((program, changed))
        found += [
            PatternRecord((record.name,), msgspec.json.encode(p), record.origin, near_miss=not hit)
            for p, hit in kept
        ]
    if not found:
        raise ValueError(problem)
    return msgspec.msgpack.encode(found)


def given(text: str, scripted: bool, target: str) -> bytes:
    """A user's program, as screened TVMScript or as TVM's JSON. If `target` is a pass of TVM's, it is a step."""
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
    import onnx
    from tvm.relax.frontend.onnx import from_onnx

    return msgspec.json.encode(
        editing.with_main(native(from_onnx(onnx.load_from_string(model))), attributes={})
    )
