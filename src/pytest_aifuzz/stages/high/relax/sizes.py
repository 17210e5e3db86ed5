"""Gives Relax programs the sizes of real models, by lengthening an extent wherever it occurs."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ....core.arrays import epsilon, is_float
from ....core.case import Case, aim_of, definition, with_aim
from ....core.errors import Unevaluable, UsageError
from ....core.settings import Selection
from ....programs import changes, large
from ....programs.onnx.operators import describe
from ....programs.relax import judging, sizes
from ....programs.relax import nodes as n
from ....programs.relax.cases import draw_inputs
from ....programs.relax.interpreter import Interpreter, flat
from ....programs.relax.registry import RelaxOperator
from ....programs.tir.scalars import evaluate
from ... import extents, ranges

Maker = Callable[[random.Random], Case | None]

MAX_NODES = 500
#: The share of programs that are drawn large. Some have no extent that can grow.
_LARGE_SHARE = large.SHARE * 1.45
#: How many programs are tried for a case within the user's ranges, and how many extents of each.
_PROGRAMS, _EXTENTS = 60, 4
#: A constant is written out in the program's text.
_MAX_CONSTANT = 2**12
#: The limits on the multiplications of one operator, and on the elements of a kernel, which is run one at a time.
_MAX_WORK, _MAX_KERNEL = 2**22, 2**10
#: Unless the user has chosen the size, all the values of a program together have at most this many elements.
_MAX_TOTAL = 2**20
#: An extent may be that of several axes of one tensor, which even a modest probe would give billions of elements.
_MAX_MEASURED = 2**22


class _Draft(NamedTuple):
    """A program, with the values of its symbolic variables."""

    program: n.Program
    symbols: Mapping[str, int]


class _Meter(Interpreter):
    """Notes the quantities of a run that grow with an extent, each with its limit."""

    def __init__(self, program: n.Program, elements: int) -> None:
        super().__init__(program)
        #: By the name of a variable and the kind of quantity.
        self.amounts: dict[tuple[str, str], tuple[float, float]] = {}
        self._elements = elements
        self._of_call: dict[str, tuple[float, float]] = {}

    def apply(self, operator: RelaxOperator, operands: list[Any], attributes: dict[str, Any]) -> Any:
        result = super().apply(operator, operands, attributes)
        arrays = [x for x in flat([*operands, result]) if isinstance(x, np.ndarray)]
        counts = sorted((x.size for x in arrays), reverse=True) or [0]
        self._of_call = {
            "operand": (counts[0], _MAX_KERNEL if operator.name == "call_tir" else self._elements)
        }
        if judging.PRODUCTS.search(operator.name):
            self._of_call["work"] = math.sqrt(math.prod(counts[:3])), _MAX_WORK
        is_half = any(is_float(x.dtype) and epsilon(x.dtype) > epsilon(np.dtype("float32")) for x in arrays)
        if is_half and not describe(operator.like).rounding.exact:
            terms = judging.summed_terms(operator.name, operands, attributes, result)
            self._of_call["terms"] = terms, extents.HALF_TERMS
        return result

    def bound(self, binding: n.Binding, value: Any, scope: dict[str, Any]) -> None:
        constants = [math.prod(x.array[1]) for x in n.parts(binding.value) if isinstance(x, n.Const)]
        found = self._of_call | {"constant": (max(constants, default=0), _MAX_CONSTANT)}
        self.amounts |= {(binding.name, kind): amount for kind, amount in found.items()}
        self._of_call = {}


def _largest_declared(draft: _Draft) -> int:
    """Return the most elements that the type of a parameter or a binding declares, without computing anything."""
    types = [*draft.program.main.parameters.values(), *(binding.type for binding in draft.program.bindings)]
    counts = [0]
    for tensor in (type for type in types if isinstance(type, n.Tensor)):
        # The shape may be open, or have a variable that only a run binds.
        with suppress(Unevaluable, KeyError, TypeError):
            counts.append(math.prod(int(evaluate(extent, draft.symbols)) for extent in tensor.shape))
    return max(counts)


def _measured(draft: _Draft, elements: int, total: float) -> dict[tuple[str, str], tuple[float, float]]:
    """Run a draft, and return its quantities with their limits. Raises `Unevaluable`."""
    if _largest_declared(draft) > max(elements, _MAX_MEASURED):
        raise Unevaluable("it is too large to run")
    meter, inputs = (
        _Meter(draft.program, elements),
        draw_inputs(draft.program, random.Random(0), draft.symbols),
    )
    meter.run(inputs)
    found = meter.amounts | {(name, "input"): (x.size, elements) for name, x in inputs.items()}
    return found | {
        ("", "total"): (sum(n for (_, kind), (n, _) in found.items() if kind == "operand"), total)
    }


def _with(draft: _Draft, which: int | str, extent: int) -> _Draft:
    """Return the draft with a new value for a static extent or a symbolic variable."""
    if isinstance(which, str):
        return draft._replace(symbols={**draft.symbols, which: extent})
    return draft._replace(program=sizes.with_extent(draft.program, which, extent))


def _lengthened(draft: _Draft, which: int | str, elements: int, total: float, rng: random.Random) -> _Draft:
    """Make one extent as long as the limits allow. Raises `Unevaluable` if it cannot grow."""
    before, probed = (
        _measured(each, elements, total) for each in (draft, _with(draft, which, changes.PROBE))
    )
    old = draft.symbols[which] if isinstance(which, str) else which
    growth = [(before.get(key, (1, 0))[0], amount, limit) for key, (amount, limit) in probed.items()]
    if (most := changes.greatest_extent(old, growth)) < changes.PROBE:
        raise Unevaluable("it cannot be long")
    return _with(draft, which, large.extent(rng, most))


def _enlarged(case: Case, rng: random.Random, selection: Selection) -> Case | None:
    """Return the case with one or two long extents, or None if a few tries gave none."""
    program = definition(case)
    if not program.is_interpreted or program.verbatim:
        return None
    elements, total = extents.aim(rng, selection), math.inf if selection.elements else _MAX_TOTAL
    draft, found = _Draft(program, sizes.symbols_in(program, case.inputs)), None
    # An extent of 1 may be there to broadcast.
    choices: list[int | str] = [*draft.symbols, *sorted(sizes.static_extents(program) - {0, 1})]
    limits = [elements]
    if len(choices) > 1 and rng.random() < 0.4:
        limits.insert(0, round(math.sqrt(elements * extents.largest_input(case) * changes.PROBE)))
    for which in rng.sample(choices, min(len(choices), _EXTENTS)):
        with suppress(Unevaluable):
            longer = _lengthened(draft, which, min(limits[0], elements), total, rng)
            inputs = draw_inputs(longer.program, rng, longer.symbols)
            typed, _ = sizes.with_fitting_types(longer.program, draft.program, inputs)
            outputs = judging.defined_outputs(typed, inputs)
            found = Case(typed, inputs, expected=outputs, origin=case.origin, format="relax")
            draft, limits = longer._replace(program=typed), limits[1:]
        if not limits:
            break
    return found and with_aim(found, aim_of(case))


def sized(make: Maker, selection: Selection) -> Maker:
    """Return a maker of which some cases are large, or all within the ranges. Raise `UsageError` if none can be."""

    def make_sized(rng: random.Random) -> Case | None:
        for _ in range(_PROGRAMS if selection.nodes or selection.elements else 1):
            case = make(rng)
            if case is None or not ranges.allows(selection.nodes, len(definition(case).bindings)):
                continue
            if selection.elements or rng.random() < _LARGE_SHARE:
                case = extents.if_within(_enlarged(case, rng, selection), selection) or case
            if extents.within(case, selection):
                return case
        return None

    chosen = {"nodes": selection.nodes, "elements": selection.elements}
    wanted = " with ".join(f"{name} of {ranges.spelt(each)}" for name, each in chosen.items() if each)
    if any(each[0] > MAX_NODES for each in selection.nodes):
        raise UsageError(f"{wanted} cannot be met: the limit for Relax is {MAX_NODES} nodes")
    if wanted and not any(make_sized(random.Random(seed)) for seed in range(3)):
        raise UsageError(
            f"{wanted} cannot be met: no Relax program of that size can be made from this selection"
        )
    return make_sized
