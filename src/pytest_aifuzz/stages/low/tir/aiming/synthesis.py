"""Makes a small TIR case from a few classes of nodes, and near misses of such a case."""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from .....core.case import Case
from .....core.errors import InvalidProgram, Unevaluable
from .....core.settings import Focus, Selection
from .....programs.tir import cases, printer, trees
from .....programs.tir import nodes as n
from .....programs.tir.lifting import program_of
from .....programs.tir.program import Program
from .....programs.tir.scalars import COMPARISONS, FUNCTIONS
from ..edits import VERBS, Edit, NotApplicable
from ..pattern import TirPattern, apply
from . import statements
from .expressions import OPERATORS, ExpressionWriter, needs_integers
from .statements import Site, StatementEdit

#: An edit of `statements`, or one of those that patterns are made of, in words.
Step = StatementEdit | str
_LOOPS: Sequence[Step] = (
    *(statements.inner_loop, statements.inner_loop, statements.second_loop, statements.change_loop),
    *("shift", "shift", "stride", "overrun if", "symbolic"),
)
_STORES: Sequence[Step] = (
    statements.second_store,
    statements.second_store,
    statements.inner_loop,
    "no_op",
    "twist",
)
_KINDS: Sequence[Step] = ("unroll", "vectorize", "parallel", statements.change_loop)
#: By class of statement, the edits that give a kernel some.
_STATEMENTS: dict[str, Sequence[Step]] = {
    "For": _LOOPS,
    "ForKind": _KINDS,
    "IfThenElse": (statements.branch, statements.branch, statements.branch, "overrun if"),
    "BufferStore": _STORES,
    "SeqStmt": (statements.second_store, statements.second_loop, statements.branch),
    "TensorLoad": ("twist", statements.second_store),
    **dict.fromkeys(("Bind", "Let", "LetStmt"), (statements.let,)),
    "AllocBuffer": ("producer", "consumer"),
    "While": ("while",),
    "Break": ("overrun break",),
    "Continue": ("overrun continue",),
    "Evaluate": ("assume", "no_op"),
    **dict.fromkeys(("SBlock", "SBlockRealize"), ("producer", "consumer", "overrun where", "split", "fuse")),
}
#: The names by which a pass knows what kernels are made of.
VOCABULARY = (*OPERATORS, *_STATEMENTS)
_VALUES: Sequence[Step] = (
    *[statements.change_value] * 6,
    statements.change_condition,
    "retype int32",
    "widen",
    "twist",
)
_NO_PATTERN = TirPattern(name="aimed edits", target="")
#: How far out in an expression each operator usually stands. The others come between sums and comparisons.
_USUAL_DEPTH = {
    "*": 0,
    "+": 1,
    "-": 1,
    **dict.fromkeys(COMPARISONS, 3),
    "not": 4,
    "and": 4,
    "or": 4,
    "either": 5,
    "select": 5,
}
_MAX_STATEMENTS = 24
#: The largest inputs, and what floats are divided by. Narrow types and rounding need more than small whole numbers.
_INPUT_RANGES = ((4, 1), (9, 2), (40, 4), (300, 1))


def focused(focus: Focus, rng: random.Random, selection: Selection) -> Case | None:
    """Return a case with the expressions and statements of the focus, or None if this try gave none."""
    if selection.ops or selection.focus:  # These name seeds, and the kernel comes from none.
        return None
    ops = [OPERATORS[name] for name in focus.ops if name in OPERATORS]
    steps = [
        rng.choice(_STATEMENTS[name])
        for name in focus.ops
        if name in _STATEMENTS
        for _ in range(rng.randint(1, 2))
    ]
    rng.shuffle(steps)
    has_blocks = any(
        step in ("split", "fuse", "unroll", "vectorize", "parallel", "overrun where") for step in steps
    )
    with suppress(NotApplicable, InvalidProgram, Unevaluable):
        program = _elementwise(ops, focus.numbers, rng, selection)
        if not has_blocks and (steps or rng.random() < 0.5):
            program = _edited(program, "unblock", ops, focus.numbers, rng)
        for step in steps[:4]:
            with suppress(NotApplicable):
                program = _edited(program, step, ops, focus.numbers, rng)
        return _case(program, rng, f"a small kernel of {', '.join(focus.ops)}", selection)
    return None


def near_miss(case: Case, focus: Focus, rng: random.Random, selection: Selection) -> Case | None:
    """Return the kernel after an edit or two, without its schedule. Return None if this try gave none."""
    original = program_of(case)
    if original.verbatim:
        return None
    program, ops = original.plain, [OPERATORS[name] for name in focus.ops if name in OPERATORS]
    for_statements = [step for name in focus.ops for step in _STATEMENTS.get(name, ())]
    with suppress(NotApplicable, InvalidProgram, Unevaluable):
        for _ in range(rng.choice((1, 1, 2))):
            if rng.random() < 0.15 and program.sizes:
                program = replace(
                    program, sizes=program.sizes | {rng.choice(list(program.sizes)): _extent(rng)}
                )
                continue
            steps = for_statements if for_statements and rng.random() < 0.6 else _VALUES
            program = _edited(program, rng.choice(steps), ops, focus.numbers, rng)
        if sum(1 for _ in trees.walk(program.kernel.body)) <= _MAX_STATEMENTS:
            return _case(
                program, rng, f"a near miss of {case.origin.removeprefix('a near miss of ')}", selection
            )
    return None


def _extent(rng: random.Random) -> int:
    return rng.choice((1, 2, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12))


def _elementwise(
    ops: list[str], numbers: Sequence[float], rng: random.Random, selection: Selection
) -> Program:
    """Return a kernel of one block, whose value has each of these operators."""
    integers = ("int32",) * 8 + ("int64", "int16", "int8", "uint8", "uint32")
    floats = ("float32",) * 10 + ("float64", "float16")
    dtypes: Sequence[str] = integers if any(map(needs_integers, ops)) else (*integers, *floats)
    if any(op in FUNCTIONS for op in ops):
        dtypes = floats
    dtype = rng.choice([name for name in dtypes if name in (selection.dtypes or dtypes)] or selection.dtypes)
    shape = ("n", "m")[: rng.choice((1, 1, 2))]
    axes = tuple(n.Axis(f"v{loop}", extent, loop) for loop, extent in zip("ij", shape, strict=False))
    indices = tuple(axis.name for axis in axes)
    loads = [n.Arith("load", indices, name) for name in "AAB"]
    # A pass that knows the ranges of indices has other rules for them than for data.
    values: Sequence[n.Scalar] = (
        indices if dtype == "int32" and rng.random() < 0.3 else (*loads, *loads, *indices)
    )
    plan = ops + rng.choices(
        ops or ["+", "*"], k=rng.choice((0, 1, 1, 2) if len(ops) < 2 else (0, 0, 0, 1, 1, 2))
    )
    rng.shuffle(plan)
    if rng.random() < 0.4:  # As in the arithmetic of indices: `(i * 4 + j) // 2 < 3`.
        plan.sort(key=lambda op: _USUAL_DEPTH.get(op, 2))
    value = ExpressionWriter(rng, dtype, values, ops, numbers).chain(plan)
    if "A" not in trees.read_buffers([n.Store("Y", (), value)]):
        value = n.Arith("+", (loads[0], value))
    statement: n.Statement = n.Block(axes, (n.Store("Y", indices, value),), name="Y")
    for axis in reversed(axes):
        statement = n.Loop(str(axis.value), 0, axis.extent, (statement,))
    kernel = n.Kernel(tuple(n.Buffer(name, shape, dtype) for name in "ABY"), (statement,), index="int32")
    sizes = {name: min(_extent(rng), 12 // len(shape)) for name in shape}
    return _reread(Program(source=printer.script(kernel), sizes=sizes))


def _reread(program: Program) -> Program:
    """Return the program with every conversion written out."""
    return program.with_template(program.template)


def _edited(
    program: Program, step: Step, ops: Sequence[str], numbers: Sequence[float], rng: random.Random
) -> Program:
    """Apply one step. Raises `NotApplicable` or `InvalidProgram`."""
    if not isinstance(step, str):
        if program.steps:
            raise NotApplicable("the text cannot change under a schedule")
        return _reread(program.with_template(step(Site(program.template, ops, numbers, rng))))
    edit = Edit.of(step)
    if program.steps and VERBS[edit.do].rewrites:
        raise NotApplicable("the text cannot change under a schedule")
    return apply(replace(_NO_PATTERN, edits=(edit,)), program, rng, "llvm")


def _case(program: Program, rng: random.Random, origin: str, selection: Selection) -> Case:
    """Return the program with inputs, as large and as fine as it is defined for."""
    kernel = program.kernel
    if selection.dtypes and not {buffer.dtype for buffer in kernel.parameters} <= {*selection.dtypes, "bool"}:
        raise NotApplicable("it has other dtypes")
    buffers = trees.buffers(kernel)
    if any(needs_integers(term.op) and _is_float(term, buffers) for term in trees.all_terms(kernel.body)):
        raise NotApplicable("TVM takes remainders and floors of quotients only of integers")
    most, divisor = rng.choice(_INPUT_RANGES)
    symbols = {name: rng.randint(1, 7) for name in trees.symbols(kernel)}
    with suppress(Unevaluable):
        narrow = any(np.dtype(buffer.dtype).itemsize == 1 for buffer in kernel.parameters)
        most = min(most, 100) if narrow else most
        inputs = cases.draw(trees.inputs(kernel), symbols, rng, -most, most)
        inputs = {
            name: np.asarray(x / divisor, x.dtype) if x.dtype.kind == "f" else x for name, x in inputs.items()
        }
        return cases.case_of(program, inputs, origin, thorough=True)
    return cases.with_inputs(program, rng, origin, thorough=True)


def _is_float(term: n.Scalar, buffers: Mapping[str, n.Buffer]) -> bool:
    """Say whether an expression in which every conversion is written out has a float for its value."""
    if not isinstance(term, n.Arith):
        return False
    dtype = buffers[term.text].dtype if term.op == "load" else term.dtype
    return "float" in dtype if dtype else any(_is_float(operand, buffers) for operand in term.operands)
