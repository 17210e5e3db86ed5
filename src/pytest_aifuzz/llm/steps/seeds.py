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
from ..validation import FIT, SYNTAX, ValidationError, Validator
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
    """Return a worked example in index notation. `shapes` is like "A:MK Y:M"."""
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
    """Return the request for a kernel in index notation."""
    buffers = (f"{name}[{', '.join(b.shape)}] {b.dtype}" for name, b in specification.parameters.items())
    places = " and ".join(notation.element(*output) for output in specification.outputs.items())
    return f"Buffers: {', '.join(buffers)}\nCompute {places} of: {specification.formula}"


def _described(constraints: Constraints, length: int) -> str:
    """Return up to `length` characters about an operator, with its valid dtypes and ranks."""
    lines = [f"{constraints.operator}: {' '.join(constraints.summary.split())[:length]}"]
    for kind in ("dtype", "rank"):
        if facts := constraints.allowed(kind):
            lines.append(f"Valid {kind}s include {', '.join(fact.subject for fact in facts)}.")
    return " ".join(lines)


def gives_away(operator: str, formula: str, text: str) -> bool:
    """Return whether an example computes the operator, even as a part. Such an example is not shown."""
    short = operator.rpartition(".")[2]
    return operator in specifications.operators_in(formula) or bool(re.search(rf"\b{short}\(", text))


def _notation_question(constraints: Constraints, wanted: Specification) -> Question:
    """Ask for a kernel in index notation, under a schema."""
    examples = [
        (_in_notation(example), encoded(stores))
        for example, stores in EXAMPLES
        if not gives_away(constraints.operator, example.formula, encoded(stores))
    ]
    text = f"{_described(constraints, 300)}\n{_in_notation(wanted)}"
    return Question(notation.INSTRUCTIONS, examples, text, notation.schema(wanted.inputs, wanted.outputs))


def _script_question(constraints: Constraints, wanted: Specification, rng: random.Random) -> Question:
    """Ask for a kernel as TVMScript, in a random style, with shipped seeds of other operators as examples."""
    operator = constraints.operator
    others = [s for s in shipped.seeds() if s.operator != operator]
    examples = []
    for seed in rng.sample([s for s in others if not gives_away(operator, s.formula, s.source)], _SHOTS):
        code = re.sub(r"(?m)^#.*\n", "", seed.source)
        head = code[: code.index("):\n") + 2]
        examples.append((f"{fenced(head)}\nCompute: {seed.formula}", fenced(code)))
    text = _described(constraints, 2000)
    if values := constraints.allowed("value")[:20]:
        text += f" Valid attributes are {', '.join(map(str, values))}."
    text += f"\n{fenced(notation.head(wanted.parameters))}\nCompute: {wanted.formula}\n{rng.choice(_STYLES)}"
    return Question(_INSTRUCTIONS, examples, text, None)


def _accept(
    validator: Validator,
    operator: str,
    wanted: Specification,
    free_text: bool,
    text: str,
    name: str,
    model: str,
) -> TirSeed:
    """Return an answer as a seed, if it has the wanted signature and is valid. Raise `ValidationError`."""
    try:
        source = text if free_text else notation.script(decoded(text, IndexKernel).stores, wanted.parameters)
        given = Program(source=source).template.parameters
    except InvalidProgram as error:
        raise ValidationError(SYNTAX, str(error)) from error
    head = notation.head(wanted.parameters)
    if given != Program(source=f"{head}\n    pass").template.parameters:
        raise ValidationError(FIT, f"the signature must be {head.partition('def ')[2]}")
    return validator.seed(
        TirSeed(name=name, operator=operator, source=source, formula=wanted.formula, model=model)
    )


def tasks(validator: Validator, known: Sequence[Constraints], free_text: bool, seed: int) -> Iterator[Task]:
    """Yield tasks without end. Raise `UsageError` if no operator has a call."""

    def task(constraints: Constraints, rng: random.Random) -> Task | None:
        try:
            wanted = specifications.draw(constraints, rng)
        except Unevaluable as error:
            notices.say(f"skipped: {error}")
            return None
        accept = partial(_accept, validator, constraints.operator, wanted, free_text)
        if free_text:
            return Task(constraints.operator, _script_question(constraints, wanted, rng), accept)
        return Task(constraints.operator, _notation_question(constraints, wanted), accept)

    yield from rounds(known, task, seed)
    raise UsageError("none of these operators has a call on tensors to write a seed for")
