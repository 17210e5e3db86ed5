"""What can be declared about an operator, and the table that holds the declarations."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from ....core.arrays import epsilon
from ....core.case import Array
from ..nodes.node import Node
from ..nodes.schemas import MICROSOFT
from .node_builder import NodeBuilder

#: A node's attributes by name, with the defaults of its opset.
Attributes = dict[str, Any]
#: The values that a node reads or gives. None stands for an omitted one.
Operands = Sequence[Any]
#: The least and the greatest value.
Range = tuple[float, float]

#: The noise that stands for the rounding of one value, in units of its type's epsilon.
NOISE = 3.0
EPSILON_32 = epsilon(np.dtype(np.float32))


class NodeSpec(Protocol):
    """What the functions in a declaration are told about a node, beside its operands."""

    op: str
    opset: int
    attributes: Attributes
    #: How many results it has.
    results: int
    #: For each of those, whether the node gives it a name. Only a vendor's operator is told of omitted ones.
    asked: tuple[bool, ...]

    def run_as_given(self, operands: Operands) -> list[Any]:
        """Compute the node's results for any operands, in their own precision."""


class Rule(NamedTuple):
    """A demand of the standard that neither ONNX's checker nor the reference enforces."""

    #: Whether a node keeps to it. An `IndexError` or the like means that the operands do not fit together.
    holds: Callable[[Attributes, Operands], bool]
    #: What is wrong with a node that does not. It follows the operator's name, as in "has no such axis".
    problem: str
    #: It applies from the opset `since` on, and before the opset `before`.
    since: int = 0
    before: float = np.inf


@dataclass(frozen=True)
class Integers:
    """How to tell that arithmetic on integers has no single answer. It is repeated in float64 to see."""

    #: Unsigned values wrap around, and only signed ones overflow. A longer sum may be kept in a wider type.
    wraps: bool = False
    #: The function is real-valued, and the standard does not say how to round it.
    real_valued: bool = False
    #: The position of an operand that holds axes or indices, and so stays an integer.
    index_operand: int | None = None
    #: From the operands and the real result, a sum inside the operator that can overflow before the result does.
    inner_sum: Callable[[Operands, Array], Array] | None = None


@dataclass(frozen=True)
class Rounding:
    """How rounding can move the results. By default, each operand and result is off by a few epsilons."""

    #: It never rounds.
    exact: bool = False
    #: Whether it does not round these operands, though it rounds others.
    exact_for: Callable[[NodeSpec, Operands], bool] | None = None
    #: The positions of the operands that get no noise, because the result is not continuous in them.
    exact_operands: tuple[int, ...] = ()
    #: Whether kernels round the operand at one of those positions all the same, given the node's attributes.
    rounds_anyway: Callable[[NodeSpec, int], bool] | None = None
    #: It is exact on zeros and ones, as `1 - mask` is.
    exact_on_masks: bool = False
    #: It adds or subtracts its operands, so compilers may regroup it with its neighbours.
    adds: bool = False
    #: Kernels approximate it, or subtract terms near 1, so its error does not shrink with the result.
    absolute_error: bool = False
    #: It multiplies its input by such a function, and so that error too.
    gated: bool = False
    #: It is defined through float32 constants or intermediates, whatever the element type.
    float32_inside: bool = False
    #: Its later operands are weights, which get no noise if they are large.
    has_weights: bool = False
    #: It gathers many terms, which can overflow in some order on the way to a finite result.
    accumulates: Literal["sum", "product"] | None = None
    #: From the operands and the first result, the largest value on the way to each element in the standard's formula.
    #: Where half precision cannot hold it, a kernel that follows the formula overflows. An operator has none if one of
    #: the standard's own tests rules that overflow out.
    inner_value: Callable[[NodeSpec, Operands, Array], Any] | None = None
    #: From the operands and a result, how many values are summed into one element. By default, their ratio of sizes.
    terms: Callable[[Operands, Array], float] | None = None
    #: How many terms a sum has that the sizes of the operands and results do not show, as that inside a softmax.
    inner_terms: Callable[[NodeSpec, Operands], float] | None = None
    #: It only multiplies and adds its operands, in any order, so small whole numbers give an exact result.
    only_sums: bool = False
    #: For a comparison, what it gives for equal operands.
    on_a_tie: bool | None = None
    #: From the operands and the first result, the error inside the usual kernels that noise on the operands does
    #: not show. It is in float32's epsilons, or None.
    hidden_error: Callable[[NodeSpec, Operands, Array], Any] | None = None
    #: Computes the results with some inner rounding drawn at random, or gives [] to leave them to the reference.
    compute_noisily: Callable[[NodeSpec, Operands, np.random.Generator], list[Any]] | None = None
    #: Moves the first result further than noise does. It takes the first operand with and without noise, that
    #: result, and a function that draws values between -1 and 1 in the shape of an array.
    spread: Callable[[NodeSpec, Array, Array, Array, Callable[[Array], Array]], Array] | None = None


@dataclass(frozen=True)
class Mutable:
    """What mutations and reducers may change in the operands. The reference broadcasts too readily to be asked."""

    #: It broadcasts as NumPy does or has one data operand, and takes any extent, zero too. This implies `any_rank`.
    any_extent: bool = False
    #: The checker knows all that the standard says about its ranks.
    any_rank: bool = False
    #: Without `any_extent`, a mark for each axis of each operand, as in "mk kn mn". Axes with one letter change
    #: together, "?" changes alone, and "_" stays. A final "*" repeats the mark before it, "#" ties axes of the same
    #: place, and "$" those that are equally far from the end. By default, a lone data operand may change freely.
    axes: str | None = None
    #: The values of all its operands must have some property.
    all_constrained: bool = False
    #: Its formal operands that steer it, beside those that have a usual name such as "axes".
    parameters: tuple[str, ...] = ()
    #: The opsets at which it came to mean something that the reference does not tell apart.
    new_meaning: tuple[int, ...] = ()


@dataclass(frozen=True)
class Operator:
    """The declaration of one operator. The docstring of this package has an example."""

    # How it is generated.
    #: Adds one node of the named operator, with any helpers that it needs, or raises `Invalid`.
    generate: Callable[[NodeBuilder, str], object] | None = None
    #: How often it is drawn, relative to the others.
    weight: float = 1.0
    #: For `unary.generate`, the values to draw for each attribute. None leaves the attribute out.
    attribute_choices: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    #: Whether the operands ask for a result that is far too large for a generated graph.
    asks_for_too_much: Callable[[Operands], bool] | None = None

    # How the reference computes it, where onnx.reference 1.24 is wrong, lacks it, or always computes in float32.
    #: Takes the opset, the operands, and the attributes as keywords. It returns the result or a tuple of them, or
    #: `NotImplemented` to leave the node to onnx.reference.
    compute: Callable[..., Any] | None = None
    #: For a vendor's operator, computes the results, or gives [] for a form that is left to the compiler.
    compute_covered: Callable[[NodeSpec, Operands], list[Any]] | None = None
    #: Rewrites the operands before they are computed with.
    prepare: Callable[[Operands], Operands] | None = None
    #: For a first operand of integers, the result in any type, which is then cast to theirs. None declines.
    compute_integers: Callable[[NodeSpec, Operands], Any] | None = None
    #: Half precision is not computed in float32, since its attributes or operands say which results are wide.
    own_precision: bool = False
    #: How many of its results are rounded back to half precision, if not all.
    narrow_results: int | None = None
    #: The values of its operands, and not only their shapes, say how large its results are.
    sized_by_values: bool = False

    # When a node is invalid, so that a compiler may refuse it or crash.
    #: Returns why running the node may rightly raise an error or a signal, or "". It is asked before the rules.
    trap: Callable[[NodeSpec, Operands], str] | None = None
    rules: tuple[Rule, ...] = ()
    #: Returns what is wrong with the choice of results that a node asks for, or "".
    check_outputs: Callable[[Node], str] | None = None
    #: No integer among its later operands makes it trap, as a divisor, an index or a shape can.
    takes_any_integer: bool = False

    # When a valid node has no single right answer.
    #: Whether it draws random numbers, given its operands.
    is_random: Callable[[Operands], bool] | None = None
    #: From the operands and the results, why the values are open to choice, or "".
    ambiguity: Callable[[NodeSpec, Operands, Operands], str] | None = None
    #: For an elementwise operator, which elements are open. By default those that read NaN or infinity, or else all.
    ambiguous_elements: Callable[[NodeSpec, Operands, Operands], Any] | None = None
    #: Set if its arithmetic on integers can overflow or has to round.
    integers: Integers | None = None
    #: It has one right answer for NaN and infinity, which IEEE 754 or the standard's own text gives.
    ieee: bool = False
    #: Without `ieee`, whether the standard's formula has a value for the infinities in the operand at a position.
    takes_infinity: Callable[[NodeSpec, Operands, int], bool] | None = None
    #: The standard defines it by a formula that leaves only rounding open, so no other compiler's opinion matters.
    plain: bool = False

    # How its results depend on its operands.
    #: Each element of the result depends only on the operands' elements that broadcast to its place.
    elementwise: bool = False
    #: It copies or selects elements, or reads only shapes.
    moves: bool = False
    #: Each element of a result is one of the first operand's, and the other operands only say which.
    moves_first_operand: bool = False
    #: Each element of a result is one of some operand's, and only the attributes say which.
    moves_all_operands: bool = False
    casts: bool = False
    #: Its later operands are bounds that are often huge on purpose, and are not data.
    has_huge_bounds: bool = False
    #: Among its later operands, an empty tensor stands for an omitted one.
    empty_means_omitted: bool = False

    # How far a right answer can be from the reference's.
    rounding: Rounding = Rounding()
    #: From the operands and their ranges, the values that a first result of floats can have at all.
    float_range: Callable[[NodeSpec, Operands, Sequence[Range]], Range] | None = None
    #: For an operator that picks elements or their indices, the same for the result at a position, of any type.
    selection_range: Callable[[NodeSpec, Operands, Sequence[Range], int], Range] | None = None

    mutable: Mutable = Mutable()


#: Every declaration, by the operator's name.
DECLARED: dict[str, Operator] = {}
#: The names of the operators that generated graphs are made of.
GENERATED: set[str] = set()
#: The declarations in `vendor/`, by domain and name.
VENDOR: dict[tuple[str, str], Operator] = {}
_UNDECLARED = Operator()


def declare(names: str, operator: Operator) -> None:
    """Enter the declaration of one operator, or of several whose names are separated by spaces."""
    for name in names.split():
        if name in DECLARED:
            raise ValueError(f"{name} is declared twice")
        DECLARED[name] = operator
        if operator.generate:
            GENERATED.add(name)


def describe(op: str, domain: str = "") -> Operator:
    """Return the declaration of an operator, or the defaults if it has none.

    An operator without one in this domain shares that of its namesake, the standard's before the vendor's.
    """
    return VENDOR.get((domain, op)) or DECLARED.get(op) or VENDOR.get((MICROSOFT, op), _UNDECLARED)
