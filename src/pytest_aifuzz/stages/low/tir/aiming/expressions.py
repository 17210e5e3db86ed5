"""Writes scalar expressions in which chosen operators feed each other, and changes them by a step."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from .....programs.tir import nodes as n
from .....programs.tir import trees
from .....programs.tir.scalars import BINARY, COMPARISONS, FLOATS, FUNCTIONS, UNFOLDED, can_fold
from ....constants import neat_number

#: By the name that a pass knows it by, each operator as our expressions have it.
OPERATORS = {
    **{binary.node: op for op, binary in BINARY.items()},
    "Not": "not",
    "Cast": "cast",
    "Select": "either",
    "if_then_else": "select",
    "LShift": "shift_left",
    "RShift": "shift_right",
    "BitwiseNot": "bitwise_not",
    **{f"Bitwise{word.title()}": f"bitwise_{word}" for word in ("and", "or", "xor")},
    **{name: name for name in FUNCTIONS if name != "isnan"},
}
_DIVISIONS = ("//", "%", "/", "rem")
_LOGIC = ("and", "or", "not")
_ARITHMETIC = ("+", "-", "*", "min", "max")
_SIBLINGS = (_ARITHMETIC, _DIVISIONS, COMPARISONS, ("and", "or"), ("either", "select"))
_CAST_TO = ("int8", "uint8", "int16", "int32", "int32", "int64", "float16", "float32", "float32", "float64")


def needs_integers(op: str) -> bool:
    return op in ("//", "%", "rem") or op.startswith(("shift", "bitwise"))


def binary(op: str, left: n.Scalar, right: n.Scalar) -> n.Arith:
    """Return an operation that reaches a pass as it is, even where TVM's parser would fold it."""
    return n.Arith(op, (left, right), UNFOLDED if can_fold(op, (left, right)) else "")


class ExpressionWriter:
    """Writes expressions of one dtype over some values. Types may be loose, since the kernel is printed and read again."""

    def __init__(
        self,
        rng: random.Random,
        dtype: str,
        values: Sequence[n.Scalar],
        ops: Sequence[str],
        numbers: Sequence[float],
    ) -> None:
        self._rng = rng
        self._dtype = dtype
        self._values = list(values)
        self._ops = ops
        self._numbers = numbers
        #: What has been written so far, for a later part to repeat.
        self._terms: list[n.Scalar] = []
        self._constants: list[n.Scalar] = []

    def constant(self, divisor: bool = False) -> n.Scalar:
        """Return a neat number, or one that is in the expression already, or a multiple of that."""
        rng, dtype = self._rng, np.dtype(self._dtype if self._dtype in (*_CAST_TO, "uint32") else "float32")
        number = neat_number(dtype, self._numbers, rng)
        if rng.random() < 0.35 or not -128 < number < 128:
            number = rng.choice((2, 2, 3, 4, 4, 5, 6, 8, -2, -3, -4))
        if self._constants and rng.random() < 0.4:
            number = _number_of(rng.choice(self._constants)) * rng.choice((1, 1, 1, 2, -1))
        number = abs(number) if dtype.kind == "u" else number
        self._constants.append(n.const(min(number, 127) or 2 * divisor, self._dtype))
        return self._constants[-1]

    def leaf(self) -> n.Scalar:
        """Return a value, or a term that has been used before."""
        self._terms.append(
            self._rng.choice(self._terms if self._terms and self._rng.random() < 0.35 else self._values)
        )
        return self._terms[-1]

    def chain(self, ops: Sequence[str], start: n.Scalar | None = None) -> n.Scalar:
        """Return an expression in which each of these operators has the one before it as an operand."""
        term = self.leaf() if start is None else start
        for op in ops:
            term = self._applied(op, term)
            if not _is_condition(term):
                self._terms.append(term)
        return self._number(term)

    def condition(self, term: n.Scalar | None = None) -> n.Scalar:
        """Return a comparison of the term or of a leaf, with an operator of the focus if there is one."""
        if term is not None and _is_condition(term):
            return term
        op = self._rng.choice([op for op in self._ops if op in COMPARISONS] or COMPARISONS)
        return self._operation(op, self.leaf() if term is None else term)

    def _number(self, term: n.Scalar) -> n.Scalar:
        """Return the term, or if it is a condition, a choice by it. That is often between what it compares."""
        return self._choice("either", term) if _is_condition(term) else term

    def _choice(self, op: str, condition: n.Scalar) -> n.Scalar:
        assert isinstance(condition, n.Arith)
        if condition.op in COMPARISONS and self._rng.random() < 0.5:
            arms = self._rng.sample(condition.operands, 2)
        else:
            arms = [self.leaf() if self._rng.random() < 0.6 else self.constant() for _ in range(2)]
        return n.Arith(op, (condition, *arms))

    def _applied(self, op: str, term: n.Scalar) -> n.Scalar:
        """Return the operator with the term as one of its operands."""
        rng = self._rng
        if op in ("either", "select"):
            if _is_condition(term) or rng.random() < 0.4:
                return self._choice(op, self.condition(term))
            earlier = [t.operands[0] for t in trees.terms(term) if t.op in ("either", "select")]
            condition = rng.choice(earlier) if earlier and rng.random() < 0.5 else self.condition()
            return n.Arith(op, (condition, *rng.sample([term, self.leaf()], 2)))
        if op in _LOGIC:
            others = [] if op == "not" else [self.condition()]
            return n.Arith(op, tuple(rng.sample([self.condition(term), *others], 1 + len(others))))
        term = self._number(term)
        if op == "cast":
            return n.Arith("cast", (term,), dtype=self._dtype if rng.random() < 0.4 else rng.choice(_CAST_TO))
        if op in BINARY:
            return self._operation(op, term)
        operands = [term]
        if op.startswith("shift") or op == "pow":
            operands.append(n.const(rng.randint(0, 3), self._dtype))
        elif op.startswith("bitwise") and op != "bitwise_not":
            operands.append(self.constant() if rng.random() < 0.6 else self.leaf())
        return n.Arith("call", tuple(operands), op)

    def _operation(self, op: str, term: n.Scalar) -> n.Scalar:
        """Return a binary operation on the term and a constant, a leaf, or a twin of the term."""
        rng, roll = self._rng, self._rng.random()
        if roll < (0.85 if op in _DIVISIONS else 0.45):
            other = self.constant(divisor=op in _DIVISIONS)
        elif roll < 0.6 and isinstance(term, n.Arith) and term.op in BINARY:
            other = self.changed(term) if rng.random() < 0.8 else term
        else:
            other = self.leaf()
        swapped = op not in _DIVISIONS and rng.random() < 0.25
        return binary(op, other, term) if swapped else binary(op, term, other)

    def changed(self, term: n.Scalar) -> n.Scalar:
        """Return the expression with one part changed. The indices of loads stay as they are."""
        parts = list(_parts(term))
        self._constants += [part for part in parts if _is_constant(part)]
        self._terms += [part for part in parts if not (_is_condition(part) or _is_constant(part))]
        constants = [part for part in parts if _is_constant(part)]
        old = self._rng.choice(constants if constants and self._rng.random() < 0.4 else parts)
        new = self._neighbour(old)
        # Changing all its copies keeps a coincidence, and changing one ends it.
        left = [new] * (len(parts) if self._rng.random() < 0.4 else 1)
        return _mapped(term, lambda part: left.pop() if left and part == old else part)

    def _neighbour(self, part: n.Scalar) -> n.Scalar:
        rng = self._rng
        if _is_constant(part) and rng.random() < 0.85:
            number = _number_of(part)
            near = rng.choice((number + 1, number - 1, -number, 2 * number))
            return n.const(near, self._dtype) if rng.random() < 0.5 else self.constant()
        if isinstance(part, n.Arith) and part.op != "load" and part.operands and rng.random() < 0.7:
            if part.op == "cast":
                return replace(part, dtype=rng.choice(_CAST_TO))
            siblings = next((family for family in _SIBLINGS if part.op in family), ())
            if siblings and rng.random() < 0.5:
                return n.Arith(rng.choice(siblings), part.operands)
            return replace(part, operands=(*part.operands[:-2], *part.operands[-2:][::-1]))
        if _is_condition(part):
            return self.condition()
        if rng.random() < 0.5:
            return self.leaf()
        return self.chain([rng.choice([*self._ops, "+", "-", "*"])], part)


def _is_condition(term: n.Scalar) -> bool:
    return isinstance(term, n.Arith) and term.op in (*COMPARISONS, *_LOGIC)


def _is_constant(term: n.Scalar) -> bool:
    return isinstance(term, int) or (
        isinstance(term, n.Arith) and term.op == "const" and term.dtype != "bool"
    )


def _number_of(constant: n.Scalar) -> float:
    if isinstance(constant, n.Arith):
        return max(min(float(constant.text), 1e4), -1e4) if constant.dtype in FLOATS else int(constant.text)
    return int(constant)


def _parts(term: n.Scalar) -> list[n.Scalar]:
    """Return an expression and all its parts, but for the indices of loads."""
    inner = term.operands if isinstance(term, n.Arith) and term.op != "load" else ()
    return [term, *(part for operand in inner for part in _parts(operand))]


def _mapped(term: n.Scalar, change: Callable[[n.Scalar], n.Scalar]) -> n.Scalar:
    """Apply `change` to those of `_parts` that are outermost among the ones that it changes."""
    if (new := change(term)) is not term or not isinstance(term, n.Arith) or term.op == "load":
        return new
    operands = tuple(_mapped(operand, change) for operand in term.operands)
    return binary(term.op, *operands) if term.op in BINARY else replace(term, operands=operands)
