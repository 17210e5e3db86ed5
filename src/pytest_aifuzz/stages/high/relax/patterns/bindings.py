"""Patterns of repeats, constants, dead code, aliases and the order of bindings."""

from __future__ import annotations

from msgspec.structs import replace

from .....programs.relax import nodes as n
from .....programs.relax.editing import substituted
from .....programs.tir.nodes import Arith
from .template import NUMBERS, RelaxTemplate, pattern


@pattern("EliminateCommonSubexpr")
def repeated_call(t: RelaxTemplate) -> list[n.Expr]:
    """Compute the same chain of calls twice, and add the results."""
    t.arguments, t.dataflow = {"call_only": t.chance(0.3)}, t.chance(0.6)
    type = t.type(0, dtypes=NUMBERS)
    first = t.chain_from(t.data, type)
    twins: dict[str, n.Expr] = {}
    for binding in list(t.scope.bindings):
        twins[binding.name] = t.bind(substituted(binding.value, twins), binding.type)
    return [t.op("add", first, substituted(first, twins))]


@pattern("FoldConstant", symbolic=False)
def constant_operands(t: RelaxTemplate) -> n.Expr:
    """Compute a value from constants alone, and add it to data."""
    type = t.type(0, dtypes=NUMBERS)
    t.scope.parameters = None
    folded = t.chain_from(t.weight, type)
    t.scope.parameters = t.inputs
    return t.op("add", t.data(type), folded)


@pattern("DeadCodeElimination")
def unread_values(t: RelaxTemplate) -> n.Expr:
    """Compute a value that nothing reads, beside the result."""
    t.dataflow = t.chance(0.6)
    type = t.type(dtypes=NUMBERS)
    result = t.computed(type)
    t.activation(t.generated(type, t.one_of(1, 2, 3)), type.dtype)
    t.scope.bindings[-1] = replace(t.scope.bindings[-1], dead=True)
    return result


@pattern("CanonicalizeBindings")
def passed_on(t: RelaxTemplate) -> n.Expr:
    """Pass a value through aliases, casts and tuples before it is used."""
    t.dataflow = t.chance(0.6)
    type = t.type(dtypes=NUMBERS)
    x = t.computed(type)
    for _ in range(t.one_of(1, 2, 3)):
        way = t.one_of("alias", "cast", "tuple", "rebuilt tuple")
        if way in ("alias", "cast"):
            x = t.bind(n.Cast(x) if way == "cast" else x, type)
            continue
        fields = t.rng.sample([x, t.data(type)], 2)
        whole = t.bind(n.Tuple(tuple(fields)))
        if way == "rebuilt tuple":
            order = t.one_of((0, 1), (0, 1), (1, 0), (0, 0))
            whole = t.bind(n.Tuple(tuple(t.bind(n.Item(whole, index)) for index in order)))
        x = t.bind(n.Item(whole, t.rng.randrange(2)))
    return t.activation(x, type.dtype)


@pattern("ConvertToDataflow")
def outside_dataflow(t: RelaxTemplate) -> n.Expr:
    """Bind a run of pure calls that is in no dataflow block."""
    t.arguments, t.dataflow = {"min_size": t.one_of(1, 2, 2)}, False
    type = t.type(dtypes=NUMBERS)
    return t.activation(t.activation(t.generated(type, t.one_of(1, 3)), type.dtype), type.dtype)


@pattern("ToNonDataflow", "RemovePurityChecking", "CallTIRRewrite", "LowerRuntimeBuiltin")
def inside_dataflow(t: RelaxTemplate) -> n.Expr:
    """Bind a few calls in a dataflow block."""
    type = t.type(dtypes=NUMBERS)
    return t.activation(t.generated(type, t.one_of(1, 3)), type.dtype)


@pattern("TopologicalSort")
def interleaved(t: RelaxTemplate) -> n.Expr:
    """Bind three chains in an order that neither a walk by depth nor one by breadth gives."""
    t.arguments = {
        "order": t.one_of("depth-first", "breadth-first"),
        "direction": t.one_of("from-inputs", "from-outputs"),
    }
    type = t.type(dtypes=NUMBERS)
    ends = [t.data(type) for _ in range(3)]
    for index in (0, 0, 1, 2, 1, 0, 2):
        ends[index] = t.activation(ends[index], type.dtype)
    return t.op("add", t.op("multiply", ends[1], ends[2]), ends[0])


@pattern("ComputePrimValue", "VMShapeLower", symbolic=True)
def computed_extent(t: RelaxTemplate) -> list[n.Expr]:
    """Return arithmetic on symbolic extents as a primitive value."""
    type = n.Tensor(("n", "m" if t.chance(0.5) else 2), t.dtype(NUMBERS))
    size = Arith(t.one_of("+", "*"), ("n", t.one_of(2, 3, type.shape[1])))
    return [t.computed(type), t.bind(n.Prim(size))]


@pattern("BindSymbolicVars", symbolic=True)
def known_extents(t: RelaxTemplate) -> n.Expr:
    """Use symbolic extents that the pass is asked to replace with numbers."""
    t.arguments = {"binding_map": dict.fromkeys(t.one_of("n", "nm"), 0)}
    type = n.Tensor(("n", *t.type(0, 2).shape), t.dtype(NUMBERS))
    return t.op("add", t.data(type), t.generated(type, 3))
