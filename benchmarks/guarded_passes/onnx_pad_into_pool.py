"""Folds a padding into the average pooling that reads it."""

from protos import attribute, become, chains, constant, operand


def spatial_pads(graph, pad):
    """Return the pads of the spatial axes, if a pooling can add them itself."""
    pads = constant(graph, operand(pad, 1))
    if pads is None or operand(pad, 3) or attribute(pad, "mode", b"constant") != b"constant":
        return None
    # Guard: a pooling pads with zeros.
    if operand(pad, 2) and ((fill := constant(graph, pad.input[2])) is None or fill.any()):
        return None
    pads = pads.reshape(2, -1)
    if pads[:, :2].any() or (pads < 0).any():
        return None
    return pads[:, 2:]


def is_plain(pool):
    return (
        attribute(pool, "auto_pad", b"NOTSET") in (b"NOTSET", b"VALID")
        and not any(attribute(pool, "pads", []))
        and not attribute(pool, "ceil_mode", 0)
        and all(dilation == 1 for dilation in attribute(pool, "dilations", []))
    )


def transform(model):
    for pad, pool in chains(model.graph, "Pad", "AveragePool"):
        pads, kernel = spatial_pads(model.graph, pad), attribute(pool, "kernel_shape")
        if pads is not None and is_plain(pool) and (pads < kernel).all():
            window = {"kernel_shape": kernel, "strides": attribute(pool, "strides")}
            become(
                pool, "AveragePool", pad.input[:1], pads=pads.ravel().tolist(), count_include_pad=1, **window
            )
