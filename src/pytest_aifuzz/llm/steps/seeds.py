"""Step 2: a model writes a kernel for a call of an operator, under that operator's constraints."""

from __future__ import annotations

import random
import re
from collections.abc import Iterator, Sequence
from functools import partial

from ...core import notices
from ...core.errors import InvalidProgram, Unevaluable, UsageError
from ...programs.tir.program import Program
from ...stages.low.tir import shipped
from ...stages.low.tir.seed import TirSeed
from ..dialogue import Question, decoded, encoded, fenced
from ..prompts import notation, specifications
from ..prompts.notation import BufferType, IndexKernel, IndexStore
from ..prompts.specifications import Specification
from ..task_runner import Task, rounds
from ..validation import FIT, SYNTAX, Refused, Validator
from .constraints import Constraints

DIALECT = (
    "The dialect is that of TVM 0.27: T.sblock, T.axis.remap, T.init, T.sblock_alloc_buffer, T.if_then_else, "
    "T.Cast, and `x: T.let = ...` for a scalar. Use no imports, no slices and no calls but those of T. Inside a "
    "block use its axes, not the loop variables. Stay in bounds, and write every element of each output."
)
_INSTRUCTIONS = f"You write one TVMScript kernel with the given signature, in one block of code. {DIALECT}"
_STYLES = (
    "Use as few blocks as you can.",
    "Pass an intermediate result through a temporary buffer.",
    "Order the loops otherwise than the dimensions.",
    "Fuse two loops into one, and find the axes with // and %.",
    "Let several blocks share an outer loop.",
    "Split a loop in tiles of 4, and guard the last one with T.where.",
)
_SHOTS = 3


def _example(formula: str, shapes: str, *stores: IndexStore) -> tuple[Specification, IndexKernel]:
    """`shapes` is like "A:MK Y:M"."""
    buffers = (word.split(":") for word in shapes.split())
    return Specification(formula, {k: BufferType(tuple(v), "float32") for k, v in buffers}), IndexKernel(
        [*stores]
    )


EXAMPLES = (
    _example("A @ B", "A:MK B:KN Y:MN", IndexStore("Y[i, j]", "sum", "A[i, k] * B[k, j]")),
    _example("max(A, axis=[0])", "A:MN Y:N", IndexStore("Y[j]", "max", "A[i, j]")),
    _example(
        "A / sum(exp(A))",
        "A:M Y:M",
        IndexStore("Tmp[]", "sum", "exp(A[k])"),
        IndexStore("Y[i]", "none", "A[i] / Tmp[]"),
    ),
    _example("A[:-2] + A[1:-1] + A[2:]", "A:8 Y:6", IndexStore("Y[i]", "sum", "A[i + r]", "r < 3")),
    _example("subtract(A, B)", "A:MNK B:K Y:MNK", IndexStore("Y[i, j, k]", "none", "A[i, j, k] - B[k]")),
    _example("tanh(A)", "A:MNKL Y:MNKL", IndexStore("Y[i, j, k, l]", "none", "tanh(A[i, j, k, l])")),
    _example("multiply(A, B)", "A:MN B:MN Y:MN", IndexStore("Y[i, j]", "none", "A[i, j] * B[i, j]")),
)


def _in_notation(specification: Specification) -> str:
    buffers = (f"{name}[{', '.join(b.shape)}] {b.dtype}" for name, b in specification.parameters.items())
    places = " and ".join(notation.element(*output) for output in specification.outputs.items())
    return f"Buffers: {', '.join(buffers)}\nCompute {places} of: {specification.formula}"


def _described(constraints: Constraints, length: int) -> str:
    lines = [f"{constraints.operator}: {' '.join(constraints.summary.split())[:length]}"]
    for kind in ("dtype", "rank"):
        if facts := constraints.allowed(kind):
            lines.append(f"Valid {kind}s include {', '.join(fact.subject for fact in facts)}.")
    return " ".join(lines)


def gives_away(operator: str, formula: str, text: str) -> bool:
    """An example that computes the operator, even as a part, is not shown."""
    short = operator.rpartition(".")[2]
    return operator in specifications.operators_in(formula) or bool(re.search(rf"\b{short}\(", text))


def _question(constraints: Constraints, wanted: Specification, free: bool, rng: random.Random) -> Question:
    operator = constraints.operator
    if not free:
        examples = [
            (_in_notation(example), encoded(stores))
            for example, stores in EXAMPLES
            if not gives_away(operator, example.formula, encoded(stores))
        ]
        text = f"{_described(constraints, 300)}\n{_in_notation(wanted)}"
        return Question(notation.INSTRUCTIONS, examples, text, notation.schema(wanted.inputs, wanted.outputs))
    others = [s for s in shipped.seeds() if s.operator != operator]
    examples = []
    for seed in rng.sample([s for s in others if not gives_away(operator, s.formula, s.source)], _SHOTS):
        code = re.sub(r"(?m)^#.*\n", "", seed.source)
        head = code[: code.index("):\n") + 2]
        examples.append((f"{fenced(head)}\nCompute: {seed.formula}", fenced(code)))
    values = ", ".join(map(str, constraints.allowed("value")[:20]))
    text = (
        _described(constraints, 2000)
        + f" Valid attributes are {values}." * bool(values)
        + f"\n{fenced(notation.head(wanted.parameters))}\nCompute: {wanted.formula}\n{rng.choice(_STYLES)}"
    )
    return Question(_INSTRUCTIONS, examples, text, None)


def _accept(
    validator: Validator, operator: str, wanted: Specification, free: bool, text: str, name: str, model: str
) -> TirSeed:
    try:
        source = text if free else notation.script(decoded(text, IndexKernel).stores, wanted.parameters)
        given = Program(source=source).template.parameters
    except InvalidProgram as error:
        raise Refused(SYNTAX, str(error)) from error
    head = notation.head(wanted.parameters)
    if given != Program(source=f"{head}\n    pass").template.parameters:
        raise Refused(FIT, f"the signature must be {head.partition('def ')[2]}")
    return validator.seed(
        TirSeed(name=name, operator=operator, source=source, formula=wanted.formula, model=model)
    )


def tasks(validator: Validator, known: Sequence[Constraints], free: bool, seed: int) -> Iterator[Task]:
    """Without end. Raises `UsageError` if no operator has a call."""

    def task(constraints: Constraints, rng: random.Random) -> Task | None:
        try:
            wanted = specifications.draw(constraints, rng)
        except Unevaluable as error:
            notices.say(f"skipped: {error}")
            return None
        accept = partial(_accept, validator, constraints.operator, wanted, free)
        return Task(constraints.operator, _question(constraints, wanted, free, rng), accept)

    yield from rounds(known, task, seed)
    raise UsageError("none of these operators has a call on tensors to write a seed for")
