"""Makes whole cases with the typed generator, and the strategy for them."""

from __future__ import annotations

import dataclasses
import random
from collections.abc import Callable, Mapping, Sequence

from hypothesis import strategies as st
from msgspec.structs import replace

from .....core.case import Case, aim_of, with_aim
from .....core.errors import UsageError
from .....core.settings import Selection
from .....programs.relax import misprints, reducers
from .....programs.relax import nodes as n
from .....programs.relax.cases import case_of, closed, draw_inputs, is_defined
from .....programs.relax.registry import operators
from .... import extents
from ....draw import Masks, seed_and_mask
from .. import sizes
from . import constructs, faults, solving
from .generator import TypedGenerator
from .policy import NAMED, Policy, weights
from .scope import Scope

_ATTEMPTS = 100
_MAX_RESULTS = 4
#: The share of larger programs whose last operator is chosen before its type.
_OPERATOR_FIRST = 0.25
#: One build is run on this many sets of inputs.
_TRIALS = 3
#: The stage's own strategy gives only well-typed programs, which any test of a pass can take.
USUAL = [NAMED[name] for name in ("static", "static", "static", "symbolic", "symbolic", "fallible")]


def solvable() -> list[str]:
    """Return the operators that have a solver, and so can be generated."""
    return sorted(name for name, operator in operators().items() if operator.solvers)


def operator_weights(policy: Policy, selection: Selection) -> dict[str, float]:
    """Return how often to choose each selected operator. Raise `UsageError` if none is left."""
    given = weights("operator", policy.operators, solvable())
    found = {name: weight for name in selection.ops or solvable() if (weight := given.get(name, 1.0))}
    if not found:
        raise UsageError("the weights leave no operator")
    return found


def _main(g: TypedGenerator, focus: str | None) -> n.Function | None:
    """Return the function `main`, whose first result is a call of `focus`. None if no goal suited that operator."""
    scope, results = Scope({}), []
    assert scope.parameters is not None
    if g.policy.fault == "ill-typed":
        return n.Function(scope.parameters, faults.inject(g, scope, g.rng.choice(list(faults.FAULTS))))
    if focus:
        g.budget -= 1
        found = (solving.operator(g, g.random_tensor(), scope, focus) for _ in range(_ATTEMPTS))
        if (first := next(filter(None, found), None)) is None:
            return None
        results.append(first)
    while g.budget > 0 and len(results) < _MAX_RESULTS:
        results.append(g.solve(constructs.any_type(g) if results else g.random_tensor(), scope))
    return n.Function(
        scope.parameters, g.body(scope, results[0] if len(results) == 1 else n.Tuple(tuple(results)))
    )


def _focus(g: TypedGenerator, selection: Selection) -> str | None:
    """Return the operator that the program must call, if any."""
    if selection.focus:
        return selection.focus
    # An operator that fits few goals would seldom be called, unless it is chosen before the goal.
    if g.weights["operator"] and (g.budget == 1 or g.rng.random() < _OPERATOR_FIRST):
        return g.rng.choices(list(g.operators), list(g.operators.values()))[0]
    return None


def _misprinted(program: n.Program, rng: random.Random) -> n.Program:
    """Return the program with a fault that appears when it is printed as TVMScript."""
    kind = rng.choice(list(misprints.KINDS))
    names = list(program.functions) if kind == "wrong definition" else [b.name for b in program.bindings]
    return replace(program, misprint=n.Misprint(kind, rng.choice(names), rng.getrandbits(16)))


def generate(
    rng: random.Random, policy: Policy, weighted: Mapping[str, float], selection: Selection
) -> Case | None:
    """Return a case under this policy and these weights of operators, or None if many tries gave none."""
    if selection.nodes:
        # A construct may take several bindings, and a pattern may be spliced in.
        nodes = min(max(rng.choice(rng.choice(selection.nodes)), 1), sizes.MAX_NODES)
        policy = dataclasses.replace(policy, size=(max(nodes // 2, 1), nodes))
    for _ in range(_ATTEMPTS):
        g = TypedGenerator(rng, policy, weighted, selection.dtypes)
        main = _main(g, _focus(g, selection))
        if main is None or not main.body.bindings:
            continue
        program, _ = closed(n.Program(functions={**g.functions, "main": main}, kernels=g.kernels), {})
        if not program.bindings:
            continue
        inputs = draw_inputs(program, rng)
        if policy.fault == "misprinted":
            program = _misprinted(program, rng)
        elif not program.fault:
            if not is_defined(program, inputs):
                continue
            program = replace(program, trials=_TRIALS)
        fault = program.fault or (program.misprint and program.misprint.kind)
        origin = f"a program with the fault '{fault}'" if fault else f"a program with {policy.shapes} shapes"
        return case_of(program, inputs, origin)
    return None


def any_program(rng: random.Random, policies: Sequence[Policy], selection: Selection) -> Case | None:
    """Return a case under one of these policies. Raise `UsageError` if the selected operators allow none."""
    policy = rng.choice(policies)
    case = generate(rng, policy, operator_weights(policy, selection), selection)
    if case is None and (selection.ops or selection.focus):
        raise UsageError("no program can be made from these operators and dtypes")
    return case


def _remove_parts(whole: Case, masks: Masks) -> Case | None:
    """Apply each unnesting reducer under a mask of its own. The case's pass then need not fire."""
    case = whole
    for reducer in reducers.UNNESTING:
        reduction = reducer(case)
        kept = masks.kept(reduction.parts)
        if len(kept) == reduction.parts:
            continue
        if (smaller := reduction.build(kept)) is None:
            return None
        case = smaller
    return case if case is whole else with_aim(case, aim_of(whole)._replace(near_miss=True))


def maskable(make: Callable[[random.Random], Case | None], selection: Selection) -> st.SearchStrategy[Case]:
    """Return the strategy for the cases of `make`. With an operator in focus nothing is removed, lest that go."""
    sized = sizes.sized(make, selection)
    if selection.focus:
        return seed_and_mask("relax_programs", sized, lambda case, masks: case)

    def remove_parts(case: Case, masks: Masks) -> Case | None:
        smaller = _remove_parts(case, masks)
        return case if smaller and not extents.within(smaller, selection) else smaller

    return seed_and_mask("relax_programs", sized, remove_parts)


def programs(policies: Sequence[Policy], selection: Selection) -> st.SearchStrategy[Case]:
    """Return the strategy for these policies. Solvers that are registered before the first draw take part."""
    for policy in policies:
        operator_weights(policy, selection)  # Reports bad weights now, and not in the first draw.
    return maskable(lambda rng: any_program(rng, policies, selection), selection)
