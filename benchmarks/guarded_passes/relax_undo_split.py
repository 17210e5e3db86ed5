"""Removes a concatenation of all the parts of a split."""

from relax_calls import extents, is_call, peephole
from tvm import relax


def split_of(parts, definition):
    """Return the split whose parts these are, all and in order, or None."""
    if is_call(parts, "relax.split"):
        return parts
    if not isinstance(parts, relax.Tuple):
        return None
    items = [definition(field) for field in parts.fields]
    if not items or not all(isinstance(item, relax.TupleGetItem) for item in items):
        return None
    whole = items[0].tuple_value
    if [item.index for item in items] != list(range(len(whole.ty.fields))):
        return None
    if all(item.tuple_value.same_as(whole) for item in items) and is_call(definition(whole), "relax.split"):
        return definition(whole)
    return None


@peephole
def transform(call, definition):
    if not is_call(call, "relax.concat") or call.attrs.axis is None:
        return None
    split = split_of(definition(call.args[0]), definition)
    if split is None or not (shape := extents(split.args[0])):
        return None
    # Guard: the parts are joined along the axis that was split.
    if int(split.attrs.axis) % len(shape) != int(call.attrs.axis) % len(shape):
        return None
    cuts = split.attrs.indices_or_sections
    # Cuts that are out of order give parts that overlap.
    points = [0] if hasattr(cuts, "value") else [0, *map(int, cuts)]
    return split.args[0] if points == sorted(points) else None
