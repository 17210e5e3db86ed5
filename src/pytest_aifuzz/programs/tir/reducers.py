"""Makes a failing TIR case smaller: first what is done to the kernel, then the kernel."""

from __future__ import annotations

import itertools
import random
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from ...core.case import Array, Case
from ...core.errors import InvalidProgram, Unevaluable
from ...core.format.reductions import Reducer, Reduction
from . import cases, printer, steps, trees
from . import nodes as n
from .lifting import program_of
from .parser import parse
from .program import Program
from .scalars import DTYPES, FLOATS

_Change = Callable[[Program], Program]
_FOR_GPUS = re.compile(r"Idx\.|shared|warp")


def with_program(
    case: Case, program: Program, symbols: Mapping[str, int] = {}, last: bool = False
) -> Case | None:
    """Return the case with another program, if that is valid.

    The inputs are the old ones as far as those reach: their first elements, or the `last`.
    """
    with suppress(InvalidProgram, Unevaluable):
        kernel = program.kernel
        wanted = [b for b in kernel.parameters if b.name in case.inputs or b in trees.inputs(kernel)]
        sizes = trees.symbols_of(kernel, case.inputs) | dict(symbols)
        sizes = {name: sizes.get(name, 4) for name in trees.symbols(kernel)}
        inputs = cases.draw(wanted, sizes, random.Random(0), 1, 3)
        for name, new in inputs.items():
            if (old := case.inputs.get(name)) is not None and old.ndim == new.ndim:
                shared = np.minimum(old.shape, new.shape)
                corner: Any = (*(slice(-size, None) if last else slice(size) for size in shared), ...)
                new[corner] = old[corner].astype(float).astype(new.dtype)
        return cases.case_of(program, inputs, case.origin, thorough=True)
    return None


def _changes(offer: Callable[[Program, Case], Iterator[_Change]]) -> Reducer:
    """Return a reducer whose parts are the changes that `offer` yields."""

    def reducer(case: Case) -> Reduction:
        program = program_of(case)
        changes = list(offer(program, case))

        def build(kept: Collection[int]) -> Case | None:
            changed = program
            try:
                for index, change in enumerate(changes):
                    if index not in kept:
                        changed = change(changed)
            except InvalidProgram:
                return None
            return with_program(case, changed)

        return Reduction(len(changes), build)

    return reducer


def requests(program: Program) -> list[str]:
    """Return a name for each thing that is asked of TVM, in the order of `_keeping`."""
    target = [] if program.target == "llvm" else [program.target]
    return [*map(steps.name_of, program.steps), *program.passes, *program.config, *target]


def _keeping(program: Program, kept: Collection[int]) -> Program:
    """Return the program with only those of its `requests` whose places are `kept`."""
    places = itertools.count()
    return replace(
        program,
        steps=tuple(step for step in program.steps if next(places) in kept),
        passes=tuple(name for name in program.passes if next(places) in kept),
        config={key: value for key, value in program.config.items() if next(places) in kept},
        target=program.target if next(places) in kept else "llvm",
    )


def coherent(program: Program, kept: Collection[int]) -> set[int]:
    """Return those of the requests `kept` that still make sense without the others."""
    names, texts = requests(program), dict(enumerate(program.steps))
    lost = set(range(len(names))).difference(kept)
    last = len(names) - 1
    if program.target in steps.GPU_TARGETS and not lost.isdisjoint({last, *texts}):
        lost |= {last, *(index for index, step in texts.items() if _FOR_GPUS.search(step))}
    if not lost.isdisjoint(texts):
        lost |= {index for index, step in texts.items() if "software_pipeline" in step}
    return set(range(len(names))) - lost


def unrequest(case: Case) -> Reduction:
    """Return a reduction that drops steps, passes, settings and the target."""
    program = program_of(case)
    return Reduction(
        len(requests(program)),
        lambda kept: Case(
            _keeping(program, kept), case.inputs, expected=case.expected, origin=case.origin, format="tir"
        ),
    )


def unschedule(case: Case) -> Reduction:
    """Return a reduction that drops only steps."""
    whole, count = unrequest(case), len(program_of(case).steps)
    return Reduction(count, lambda kept: whole.build({*kept, *range(count, whole.parts)}))


def _unless_empty(statement: n.Statement) -> list[n.Statement]:
    is_compound = isinstance(statement, n.Loop | n.Block | n.While | n.Branch)
    return [] if is_compound and not trees.children(statement) else [statement]


def _tidied(program: Program, template: n.Kernel) -> Program:
    """Return the program with this kernel, less what nothing uses any more.

    A temporary that has lost its writer becomes an input, and one without a reader an output.
    """
    body = trees.rewritten(template.body, _unless_empty)
    read, written = trees.read_buffers(body), trees.written_buffers(body)
    scalars = {name for s in trees.walk(body) for x in trees.own_scalars(s) for name in n.variables(x)}
    used = {*read, *written, *scalars}
    body = trees.rewritten(
        body, lambda s: [] if isinstance(s, n.Allocate) and s.buffer.name not in used else [s]
    )
    inner = [b for b in template.buffers if b.name in read and b.name in written]
    outer = [replace(b, scope="global") for b in template.buffers if b not in inner]
    parameters = [b for b in (*template.parameters, *outer) if b.name in used]
    parameters.sort(key=lambda buffer: buffer.name in written)
    kernel = replace(template, parameters=tuple(parameters), buffers=tuple(inner), body=body)
    return _with_lost_sizes_fixed(program, kernel)


def _with_lost_sizes_fixed(program: Program, kernel: n.Kernel) -> Program:
    """Return the program with this kernel, in which a size that no parameter has any more becomes a number."""
    lost = {name: size for name, size in program.sizes.items() if name not in trees.symbols(kernel)}

    def fixed(buffer: n.Buffer) -> n.Buffer:
        shape = (trees.mapped(d, lambda x: lost.get(x, x) if isinstance(x, str) else x) for d in buffer.shape)
        return replace(buffer, shape=tuple(shape))

    body = trees.rewritten(
        trees.substituted(kernel.body, lost),
        lambda s: [n.Allocate(fixed(s.buffer)) if isinstance(s, n.Allocate) else s],
    )
    sizes = {name: size for name, size in program.sizes.items() if name not in lost}
    kernel = replace(kernel, body=body, buffers=tuple(map(fixed, kernel.buffers)))
    return replace(program, sizes=sizes).with_template(kernel)


def statement_reducer(simpler: Callable[[n.Statement], Sequence[n.Statement] | None]) -> Reducer:
    """Return a reducer that replaces statements. `simpler` gives what could take one's place, if anything."""

    def reducer(case: Case) -> Reduction:
        program = program_of(case)
        template, places, count = program.template, [], itertools.count()

        def note(statement: n.Statement) -> list[n.Statement]:
            place = next(count)
            if simpler(statement) is not None:
                places.append(place)
            return [statement]

        trees.rewritten(template.body, note)

        def build(kept: Collection[int]) -> Case | None:
            chosen, count = {place for i, place in enumerate(places) if i not in kept}, itertools.count()

            def change(statement: n.Statement) -> Sequence[n.Statement]:
                instead = simpler(statement) if next(count) in chosen else None
                return [statement] if instead is None else instead

            return with_program(
                case, _tidied(program, replace(template, body=trees.rewritten(template.body, change)))
            )

        return Reduction(len(places), build)

    return reducer


def _removed(s: n.Statement) -> Sequence[n.Statement] | None:
    return [] if isinstance(s, n.Block | n.Store | n.Jump | n.Assume | n.Let) else None


def _opened(s: n.Statement) -> Sequence[n.Statement] | None:
    """Return a branch's body, or a loop or a block without what is unusual about it."""
    if isinstance(s, n.Branch):
        return s.then or s.otherwise
    if isinstance(s, n.Loop) and (s.notes or s.kind != "serial"):
        return [replace(s, notes=(), kind="serial")]
    if isinstance(s, n.Block) and (s.notes or s.predicate is not None):
        return [replace(s, notes=(), predicate=None)]
    return s.body if isinstance(s, n.Prefetch) else None


def _other_branch(s: n.Statement) -> Sequence[n.Statement] | None:
    return s.otherwise if isinstance(s, n.Branch) and s.then and s.otherwise else None


def straightened(s: n.Statement) -> Sequence[n.Statement] | None:
    """Return an unusual loop as one from zero in steps of one, with its body changed to match."""
    if not isinstance(s, n.Loop) or (s.start, s.step) == (0, 1):
        return None
    extent = n.Arith("//", (n.Arith("+", (s.extent, s.step - 1)), s.step)) if s.step > 1 else s.extent
    value = n.Arith("+", (n.Arith("*", (s.name, s.step)), s.start))
    return [replace(s, start=0, step=1, extent=extent, body=trees.substituted(s.body, {s.name: value}))]


def _operand(which: int) -> Reducer:
    """Return a reducer that replaces a computation by its operand number `which`."""

    def reducer(case: Case) -> Reduction:
        program = program_of(case)
        template = program.template

        def operand(term: n.Arith) -> n.Scalar | None:
            operands = term.operands[1:] if term.op in ("select", "either") else term.operands
            wanted = term.op not in ("load", "const", "cast", "==", "!=", "<", "<=", ">", ">=")
            return operands[which] if wanted and which < len(operands) else None

        found = [term for term in dict.fromkeys(trees.all_terms(template.body)) if operand(term) is not None]

        def build(kept: Collection[int]) -> Case | None:
            chosen = {term for index, term in enumerate(found) if index not in kept}

            def simplified(x: n.Scalar) -> n.Scalar:
                if not isinstance(x, n.Arith):
                    return x
                if x in chosen and (part := operand(x)) is not None:
                    return simplified(part)
                return replace(x, operands=tuple(map(simplified, x.operands)))

            body = trees.with_scalars(template.body, simplified, whole=True)
            return with_program(case, _tidied(program, replace(template, body=body)))

        return Reduction(len(found), build)

    return reducer


def reread(program: Program, retyped: Mapping[str, str] = {}, index: str = "") -> Program:
    """Return the program with other element types, or another type of index."""
    return replace(program, source=printer.script(parse(program.source, retyped=retyped, index=index)))


def _sized(program: Program, name: str, size: int) -> Program:
    return replace(program, sizes=program.sizes | {name: size})


@_changes
def _usual_types(program: Program, case: Case) -> Iterator[_Change]:
    """Yield changes to the usual dtypes and index type, to no attributes, and to fixed sizes."""
    kernel = program.kernel
    used = {buffer.dtype for buffer in trees.buffers(kernel).values()}
    unusual = [dtype for dtype in DTYPES if dtype in used - {"float32", "int32", "bool"}]
    for dtype in unusual:
        usual = "float32" if dtype in FLOATS else "int32"
        yield lambda p, types={dtype: usual}: reread(p, types, p.kernel.index)  # type: ignore[misc]
    if kernel.index == "int64":
        yield lambda p: reread(p, {"int64": "int32"}, "int32")
    if kernel.noalias:
        yield lambda p: p.with_template(replace(p.template, noalias=False))
    for name, size in trees.symbols_of(kernel, case.inputs).items():
        yield partial(_sized, name=name, size=size)


def _smaller(size: Callable[[int], int]) -> Reducer:
    """Return a reducer that replaces each fixed size by what `size` makes of it."""

    def offer(program: Program, case: Case) -> Iterator[_Change]:
        for name, old in program.sizes.items():
            if 0 < size(old) < old:
                yield partial(_sized, name=name, size=size(old))

    return _changes(offer)


def _plain_inputs(case: Case) -> Reduction:
    """Return a reduction that replaces inputs by the numbers 1 to 4."""

    def counting(array: Array) -> Array:
        return (np.arange(array.size).reshape(array.shape) % 4 + 1).astype(array.dtype)

    def build(kept: Collection[int]) -> Case | None:
        inputs = {k: x if i in kept else counting(x) for i, (k, x) in enumerate(case.inputs.items())}
        with suppress(Unevaluable):
            return cases.case_of(program_of(case), inputs, case.origin, thorough=True)
        return None

    return Reduction(len(case.inputs), build)


def _as_printed(case: Case) -> Reduction:
    """Return a reduction that puts our print in the place of a user's script. Only the print can be edited."""
    program = program_of(case)
    if not (script := program.verbatim) or script.unevaluable or script.unrunnable or script.scheduled:
        return Reduction(0, lambda kept: case)
    return Reduction(1, lambda kept: case if kept else with_program(case, replace(program, verbatim=UNSET)))


def _once_printed(reducer: Reducer) -> Reducer:
    """Let a reducer offer nothing for as long as the case is a user's script."""
    return lambda case: Reduction(0, lambda kept: case) if program_of(case).verbatim else reducer(case)


STRUCTURAL: Sequence[Reducer] = (
    unrequest,
    _as_printed,
    _once_printed(_usual_types),
    *(_once_printed(statement_reducer(each)) for each in (_removed, _opened, _other_branch, straightened)),
)
COSMETIC: Sequence[Reducer] = (
    *(_once_printed(_operand(which)) for which in (0, 1, 0)),
    *(
        _once_printed(_smaller(size))
        for size in (lambda n: 1, lambda n: 2, lambda n: n // 2, lambda n: n - 1)
    ),
    _plain_inputs,
)
