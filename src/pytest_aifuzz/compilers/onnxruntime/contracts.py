"""What each pass promises about values. One that is not listed keeps them, up to rounding."""

from __future__ import annotations

from enum import StrEnum
from typing import Any, NamedTuple

from .passes import nodes_of


class Exactness(StrEnum):
    """How well a pass keeps values. Where it has a pipeline of its own, this is the pipeline's name."""

    EXACT = "opt-in"
    APPROXIMATE = "approximate"
    #: It changes values on purpose, so only crashes, shapes and dtypes count.
    NOTHING = "lossy"
    #: A result may be a step of its quantisation off, which the jittered reference allows for in every pipeline.
    ONE_STEP = "one step"


class Contract(NamedTuple):
    """What one pass promises, and when it fires."""

    promise: Exactness
    #: The `_traits` of a model, one of which it needs to fire.
    needs: str = ""
    #: The session setting that switches it on, if it is off by default.
    setting: str = ""
    coarseness: float = 1.0


CONTRACTS = {
    "Avx2WeightS8ToU8Transformer": Contract(
        Exactness.EXACT,
        "MatMulInteger QLinearMatMul QLinearConv quantised-weights",
        "session.x64quantprecision",
    ),
    "DQMatMulNBitsFusion": Contract(Exactness.EXACT, "blocks", "session.enable_dq_matmulnbits_fusion"),
    # The tanh form is up to 5e-4 off.
    "GeluApproximation": Contract(
        Exactness.APPROXIMATE, "Erf Gelu", "optimization.enable_gelu_approximation", coarseness=512
    ),
    "CastChainElimination": Contract(
        Exactness.NOTHING, "Cast>Cast", "optimization.enable_cast_chain_elimination"
    ),
    # Without the setting it removes only pairs that cancel exactly.
    "QDQFinalCleanupTransformer": Contract(
        Exactness.NOTHING, "QuantizeLinear>DequantizeLinear", "session.enable_quant_qdq_cleanup"
    ),
    # It rounds float weights to 8 bits. A bias alone is rounded far more finely than the result.
    "WeightBiasQuantization": Contract(Exactness.NOTHING, "float-weights"),
    "DoubleQDQPairsRemover": Contract(Exactness.ONE_STEP),
    "QDQSelectorActionTransformer": Contract(Exactness.ONE_STEP),
    "QDQS8ToU8Transformer": Contract(Exactness.ONE_STEP),
}
_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_LOSING = ("Cast", "QuantizeLinear")
#: The values of the first operand decide a shape, or what is run.
_STEERED = ("ConstantOfShape", "If", "Loop", "NonMaxSuppression", "NonZero", "Range", "Unique")
#: Any value will do for their later operands too.
_ARITHMETIC = (
    *("Add", "Sub", "Mul", "Min", "Max", "Sum", "Mean", "PRelu"),
    *("Concat", "Where", "Equal", "Less", "Greater"),
    *_WEIGHTED,
)


def at_stake(model: Any) -> dict[str, Contract]:
    """Return the passes that may fire on `model` and need a pipeline of their own."""
    present = _traits(model)
    return {name: c for name, c in CONTRACTS.items() if not present.isdisjoint(c.needs.split())}


def lossy_by_default(stakes: dict[str, Contract]) -> list[str]:
    """Return those of the passes that are on without a setting, and so must be left out where values count."""
    return [name for name, contract in stakes.items() if not contract.setting]


def _traits(model: Any) -> set[str]:
    """Return a model's operators, each `Feeder>Operator` in it, and the forms of its quantised weights."""
    nodes = list(nodes_of(model.graph))
    makers = {name: node.op_type for node in nodes for name in node.output}
    present = set(makers.values())
    quantised = {"QuantizeLinear", "DequantizeLinear"} <= present
    for node in nodes:
        present.update(f"{makers[name]}>{node.op_type}" for name in node.input[:1] if name in makers)
        if node.op_type == "DequantizeLinear" and any(a.name == "block_size" for a in node.attribute):
            present.add("blocks")
        if quantised and node.op_type in _WEIGHTED and len(node.input) > 1:
            stored = makers.get(node.input[1]) == "DequantizeLinear"
            present.add("quantised-weights" if stored else "float-weights")
    return present


def survives_other_values(model: Any) -> bool:
    """Return False if what a lossy pass changes can reach an index, a divisor or a shape, and so rightly fail."""
    changed: set[str] = set()
    for node in nodes_of(model.graph):
        reached = [position for position, name in enumerate(node.input) if name and name in changed]
        if changed and any(attribute.HasField("g") for attribute in node.attribute):
            return False
        if reached and (node.op_type in _STEERED or (reached[-1] and node.op_type not in _ARITHMETIC)):
            return False
        if node.op_type in _LOSING or (reached and node.op_type != "Shape"):
            changed.update(node.output)
    return True
