"""Patterns of functions, their parameters and their results."""

from __future__ import annotations

from .....programs.relax import nodes as n
from .....programs.relax.cases import INPUTS
from ..typed import constructs
from ..typed.scope import Scope
from .template import NUMBERS, RelaxTemplate, pattern


def _called(t: RelaxTemplate, inner: Scope, result: n.Expr, type: n.Type, *arguments: n.Expr) -> n.Var:
    """Make a private function of the scope `inner`, and call it. `arguments` go to its first parameters."""
    assert inner.parameters is not None
    function = constructs.with_symbols(t, n.Function(inner.parameters, t.body(inner, result), type))
    t.functions[name := t.name("function")] = function
    given = dict(zip(inner.parameters, arguments, strict=False))
    values = [given.get(key) or t.solve(wanted, t.scope) for key, wanted in function.parameters.items()]
    return t.bind(n.Call(name, tuple(values)), type)


@pattern("InlinePrivateFunctions", "AttachGlobalSymbol")
def private_calls(t: RelaxTemplate) -> n.Expr:
    """Add the results of two calls of private functions, or of one call twice."""
    t.dataflow, type, inner = t.chance(0.5), t.type(dtypes=NUMBERS), Scope({})
    first = _called(t, inner, t.generated(type, t.one_of(1, 2, 4), inner), type)
    return t.op(
        "add", first, t.one_of(constructs.MAKERS["private function"](t, type, t.scope) or first, first)
    )


@pattern("RemoveUnusedParameters")
def idle_parameter(t: RelaxTemplate) -> n.Expr:
    """Call a function whose first or last parameter is unused."""
    type, inner = t.type(dtypes=NUMBERS), Scope({})
    before = t.chance(0.5)
    idle = t.one_of(type, constructs.any_type(t))
    if before:
        t.parameter(idle, Scope(inner.parameters))
    result = t.generated(type, t.one_of(1, 2), inner)
    if not before:
        t.parameter(idle, inner)
    return _called(t, inner, result, type)


@pattern("RemoveUnusedOutputs")
def unread_result(t: RelaxTemplate) -> list[n.Expr]:
    """Call a function that gives a tuple, and read only some of its fields."""
    inner, types = Scope({}), tuple(t.type(dtypes=NUMBERS) for _ in range(t.one_of(2, 3)))
    results = n.Tuple(tuple(t.generated(type, 1, inner) for type in types))
    whole = _called(t, inner, results, n.TupleType(types))
    return [
        t.bind(n.Item(whole, index))
        for index in t.rng.sample(range(len(types)), t.rng.randint(1, len(types) - 1))
    ]


@pattern("ExpandTupleArguments")
def tuple_parameter(t: RelaxTemplate) -> n.Expr:
    """Call a function that takes a tuple, which may be nested."""
    type, other, inner = t.type(dtypes=NUMBERS), t.type(), Scope({})
    pair = n.TupleType((type, other))
    given: n.Expr = n.Tuple((t.data(type), t.data(other)))
    nested = t.chance(0.3)
    whole = t.parameter(n.TupleType((pair,)) if nested else pair, inner)
    assert whole
    if nested:
        whole, given = t.emit(inner, n.Item(whole, 0), pair), n.Tuple((given,))
    first = t.emit(inner, n.Item(whole, 0), type)
    result = t.emit(inner, n.Op("add", (first, t.generated(type, 1, inner))), type)
    return _called(t, inner, result, type, t.bind(given) if t.chance(0.5) else given)


@pattern("LambdaLift")
def local_function(t: RelaxTemplate) -> n.Expr | None:
    """Define and call a local function or a closure."""
    t.dataflow, t.budget = False, t.one_of(1, 2, 3)
    return constructs.MAKERS[t.one_of("local function", "closure")](t, t.type(dtypes=NUMBERS), t.scope)


@pattern("BindParams")
def known_parameters(t: RelaxTemplate) -> n.Expr:
    """Compute from several parameters, some of which the pass is given values for."""
    type = t.type(dtypes=NUMBERS)
    result = t.op("add", t.data(type), t.generated(type, 3))
    names = list(t.inputs)
    t.arguments = {"func_name": "main", "params": [names[0], *(name for name in names[1:] if t.chance(0.4))]}
    return result


@pattern(
    "LiftTransformParams", "BundleModelParams", "AttachAttrLayoutFreeBuffers", "LazyGetInput", "LazySetOutput"
)
def prepared_weights(t: RelaxTemplate) -> list[n.Expr]:
    """Compute from weights alone, which can be done once. The parameters after the first are the weights."""
    type = t.type(2, 3, NUMBERS)
    x, t.attributes = t.data(type), {INPUTS: 1}
    t.dataflow = t.chance(0.6)
    t.scope.visible.clear()
    weights = t.computed(type.like((type.shape[-1], type.shape[-1])), (), t.data)
    return [
        t.op("add", t.op("matmul", x, weights), t.data(type.like(type.shape[-1:]))),
        t.activation(x, type.dtype),
    ]
