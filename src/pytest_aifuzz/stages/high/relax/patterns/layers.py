"""Patterns of convolutions, normalisations and chains of operators, for passes that fuse them or change layouts."""

from __future__ import annotations

from .....programs.relax import nodes as n
from .template import NUMBERS, RelaxTemplate, pattern

_ELEMENTWISE = ("add", "multiply", "subtract", "maximum", "nn.relu", "negative", "sigmoid", "tanh", "abs")
#: Operators whose gradients TVM knows.
_SMOOTH = (
    *("add", "subtract", "multiply", "negative", "sigmoid", "tanh", "sin", "cos", "nn.relu", "nn.silu"),
    *("maximum", "matmul", "permute_dims", "reshape", "concat", "expand_dims", "sum", "mean", "nn.softmax"),
    "broadcast_to",
)


def _conv(t: RelaxTemplate, goal: n.Tensor, constant: bool = False) -> n.Expr | None:
    """Bind a convolution with channels first that gives the goal. Return None if none can."""
    if goal.ndim != 4 or "float" not in goal.dtype or not all(isinstance(d, int) for d in goal.shape[1:]):
        return None
    size, stride, pad, inputs = t.one_of(1, 2, 3), t.one_of(1, 1, 2), t.one_of(0, 0, 1), t.one_of(1, 2, 4)
    if size <= 2:
        pad = 0
    spatial = [(int(d) - 1) * stride + size - 2 * pad for d in goal.shape[2:]]  # type: ignore[arg-type]
    groups = 2 if goal.shape[1] in (2, 4) and t.chance(0.2) else 1
    kernel = goal.like((goal.shape[1], inputs, size, size))
    call = n.Op(
        "nn.conv2d",
        (
            t.data(goal.like((goal.shape[0], inputs * groups, *spatial))),
            (t.weight if constant else t.data_or_weight)(kernel),
        ),
        {
            "strides": [stride] * 2,
            "padding": [pad] * 4,
            "dilation": [1, 1],
            "groups": groups,
            "data_layout": "NCHW",
            "kernel_layout": "OIHW",
        },
    )
    return t.bind(call, goal)


@pattern("ConvertLayout")
def after_convolution(t: RelaxTemplate) -> n.Expr:
    """Follow a convolution with other operators, through which the new layout must spread."""
    layouts = t.one_of(["NHWC", "OHWI"], ["NHWC", "HWIO"])
    t.arguments = {"desired_layouts": {"relax.nn.conv2d": layouts}}
    return t.chain_from(lambda type: _conv(t, type), t.type(t.one_of(3, 4, 4, 4), 4))


@pattern("ToMixedPrecision")
def after_product(t: RelaxTemplate) -> n.Expr:
    """Follow a float32 convolution or matrix product with other operators."""
    t.arguments = {"out_dtype": t.one_of("float32", "float16")}

    def product(type: n.Tensor) -> n.Expr | None:
        return (_conv(t, type) or t.try_computed(["matmul"], type)) if type.dtype == "float32" else None

    return t.chain_from(product, t.type(dtypes=["float32"]))


@pattern("FastMathTransform")
def transcendental(t: RelaxTemplate) -> n.Expr:
    """Call a function that has a fast approximation."""
    return t.computed(t.type(dtypes=["float32"]), ["exp", "erf", "tanh", "nn.softmax"])


def _batch_norm(t: RelaxTemplate, x: n.Expr, type: n.Tensor, axis: int, training: bool) -> n.Expr:
    """Bind a batch normalisation of `x` with constant statistics. It gives a tuple."""
    each = type.like((type.shape[axis],))
    statistics = [t.weight(each), t.weight(each), t.weight(each), t.weight(each.within(0.25, 4))]
    options = {"center": t.chance(0.85), "scale": t.chance(0.85), "epsilon": t.one_of(1e-5, 0.125)}
    return t.op("nn.batch_norm", x, *statistics, axis=axis, training=training, **options)


@pattern("FoldBatchnormToConv2D")
def normalised_convolution(t: RelaxTemplate) -> n.Expr:
    """Follow a convolution that has constant weights with a batch normalisation."""
    type = t.type(4, 4)
    x = _conv(t, type, constant=True) or t.data(type)
    return t.bind(n.Item(_batch_norm(t, x, type, t.one_of(1, 1, 1, 1, -3, 3), training=False), 0))


def _normalisation(t: RelaxTemplate, training: bool) -> list[n.Expr]:
    """Bind a batch normalisation, or in training perhaps a layer normalisation."""
    type = t.type(2)
    if training and t.chance(0.4):
        return [t.computed(type, ["nn.layer_norm"])]
    whole = _batch_norm(t, t.data(type), type, t.rng.randrange(1 - type.ndim, type.ndim), training)
    return [t.bind(n.Item(whole, index)) for index in range(t.one_of(1, 1, 3))]


@pattern("DecomposeOpsForInference")
def inference_norm(t: RelaxTemplate) -> list[n.Expr]:
    return _normalisation(t, training=False)


@pattern("DecomposeOpsForTraining")
def training_norm(t: RelaxTemplate) -> list[n.Expr]:
    return _normalisation(t, training=True)


@pattern(
    "FuseOps", "FuseTIR", "FuseOpsByPattern", "MergeCompositeFunctions", "AnnotateTIROpPattern", "LegalizeOps"
)
def diamond(t: RelaxTemplate) -> n.Expr:
    """Bind two paths from any operator that meet again."""
    type = t.type(dtypes=NUMBERS)
    top = t.computed(type)
    left, right = (
        t.chain_from(lambda goal: top if goal == type else None, type, _ELEMENTWISE) for _ in range(2)
    )
    return t.op(t.one_of("add", "multiply", "maximum"), left, t.one_of(right, top))


@pattern(
    "FuseOps", "FuseTIR", "FuseOpsByPattern", "StaticPlanBlockMemory", "KillAfterLastUse", "LowerAllocTensor"
)
def chain(t: RelaxTemplate) -> n.Expr:
    """Bind a chain of calls, whose storage falls free early and can be used again."""
    return t.chain_from(
        lambda type: t.chain_from(lambda inner: t.try_computed((), inner), type), t.type(dtypes=NUMBERS)
    )


@pattern("DataflowUseInplaceCalls")
def overwritable(t: RelaxTemplate) -> list[n.Expr]:
    """Bind operands that are not read again, and so may be overwritten unless a view shares their memory."""
    type = t.type()
    values: list[n.Expr] = [t.op("add", t.data(type), t.data_or_weight(type))]
    for _ in range(t.one_of(1, 2, 3)):
        x = values[-1]
        if t.chance(0.3):
            view = t.one_of(n.Op("reshape", (x, n.Shape(type.shape))), n.Item(t.bind(n.Tuple((x,))), 0), x)
            values.append(t.bind(view))
        operation = t.one_of("add", "multiply", "subtract", "nn.silu")
        if operation == "nn.silu":
            values.append(t.op(operation, x))
        else:
            values.append(t.op(operation, x, t.one_of(t.data(type), *values)))
    return [t.op("add", t.op("multiply", values[-1], t.data(type)), t.one_of(t.data(type), *values))]


@pattern("DispatchSortScan")
def sorting(t: RelaxTemplate) -> n.Expr:
    """Call a sort or a scan."""
    return t.computed(t.type(dtypes=("float32", "int32")), ["sort", "argsort", "topk", "cumsum", "cumprod"])


@pattern("Gradient", symbolic=False)
def loss(t: RelaxTemplate) -> n.Expr:
    """Sum a chain of differentiable operators to a scalar."""
    t.arguments = {"func_name": "main"}
    return t.op("sum", t.chain_from(t.data, t.type(dtypes=["float32"]), _SMOOTH, most=4))
