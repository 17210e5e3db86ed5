"""Reads the expressions of a script, and makes every type and conversion in them explicit."""

from __future__ import annotations

import ast
import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from ...core.errors import InvalidProgram
from . import screen, trees
from .nodes import BY_VALUE, Arith, Buffer, Scalar, const
from .scalars import BINARY, BITWISE, COMPARISONS, DTYPES, FLOATS, FUNCTIONS, UNFOLDED, can_fold, limits
from .screen import dotted, refusal

_MAX_REPEATED = 200
_ON_BOOLS = ("==", "!=", "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not")
_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.And: "and",
    ast.Or: "or",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.LShift: "shift_left",
    ast.RShift: "shift_right",
    ast.Pow: "pow",
}
_SPELT_OUT = {
    **{binary.node: op for op, binary in BINARY.items()},
    "min": "min",
    "max": "max",
    "floordiv": "//",
    "floormod": "%",
    "truncmod": "rem",
    **dict.fromkeys(("Div", "div", "truncdiv"), "truncdiv"),
}


class Term(NamedTuple):
    """An expression with its dtype. Without a dtype it is a Python number, which takes the type of what it meets."""

    value: Any
    dtype: str = ""


class Terms:
    """Reads expressions in a scope of names. Each method raises `InvalidProgram`, with the line."""

    def __init__(self, index: str, retyped: Mapping[str, str]) -> None:
        self.index = index
        #: The variables and buffers in scope. A size that has been fixed is a number.
        self.names: dict[str, Term | Buffer] = {}
        self._retyped = retyped

    def dtype(self, node: ast.expr) -> str:
        name = node.value if isinstance(node, ast.Constant) else dotted(node).removeprefix("T.")
        if name not in DTYPES:
            raise refusal(node, f"{ast.unparse(node)[:40]} is not one of the dtypes {', '.join(DTYPES)}")
        return self._retyped.get(str(name), str(name))

    def scalar(self, node: ast.expr, dtype: str) -> Scalar:
        return self.cast(self.term(node), dtype, node)

    def integer(self, node: ast.expr) -> Scalar:
        """Read an extent or an index."""
        term = self.term(node)
        if term.dtype in FLOATS or isinstance(term.value, float):
            raise refusal(node, f"{ast.unparse(node)[:40]} must be an integer")
        return self.cast(term, self.index, node)

    def cast(self, term: Term, dtype: str, node: ast.AST) -> Scalar:
        """Return the term as a value of this dtype. A number must fit, and becomes a constant."""
        value, own = term
        if own == dtype:
            return value  # type: ignore[no-any-return]
        if isinstance(value, Arith) and value.op == "const" and own not in FLOATS:
            value, own = int(value.text), ""
        if own and not isinstance(value, int):
            return Arith("cast", (value,), dtype=dtype)
        low, high = limits(dtype)
        if value != value or (dtype not in FLOATS and not (low <= value <= high and value == int(value))):
            raise refusal(node, f"{value} is no {dtype}")
        if dtype == self.index:
            return int(value)
        infinite = value in (math.inf, -math.inf) and dtype != "float8_e4m3fn"
        return const(value if infinite else min(max(value, low), high), dtype)

    def _alike(
        self, terms: list[Term], node: ast.AST, floating: bool = False
    ) -> tuple[tuple[Scalar, ...], str]:
        """Convert the terms to one dtype, and return that too. The widest wins, and any float wins over integers."""
        dtypes = [term.dtype for term in terms if term.dtype]
        if floating or any(isinstance(term.value, float) for term in terms):
            dtypes = [dtype for dtype in dtypes if dtype in FLOATS] or ["float32"]
        dtype = max(dtypes or [self.index], key=lambda dtype: (dtype in FLOATS, limits(dtype)[1]))
        return tuple(self.cast(term, dtype, node) for term in terms), dtype

    def combine(self, op: str, terms: list[Term], node: ast.AST) -> Term:
        """Apply an operator or a function to terms. Arithmetic on plain integers is done at once."""
        if op in ("and", "or", "not"):
            return Term(Arith(op, tuple(self.cast(term, "bool", node) for term in terms)), "bool")
        operands, dtype = self._alike(terms, node, floating=op in FUNCTIONS or op == "/")
        floats = dtype in FLOATS
        if op == "/" and not any(term.dtype in FLOATS or not term.dtype for term in terms):
            raise refusal(node, "/ is ambiguous on integers; write // or cast to a float")
        if (op in BITWISE and floats) or (dtype == "bool" and op not in _ON_BOOLS):
            raise refusal(node, f"{op} does not take {dtype}")
        if op in FUNCTIONS or op in BITWISE:
            dtype = "bool" if op == "isnan" else dtype
            return Term(Arith("call", operands, op, dtype), dtype)
        op = "/" if op == "truncdiv" else op
        if op in ("/", "//", "%", "rem") and operands[1] in (0, const(0, dtype)):
            raise refusal(node, "a division by zero")
        if op in COMPARISONS:
            if all(isinstance(operand, int) for operand in operands):
                return Term(const(BINARY[op].function(*operands), "bool"), "bool")
            return Term(Arith(op, operands), "bool")
        if all(isinstance(operand, int) for operand in operands):
            value = BINARY[op].function(*operands)
            return Term(self.cast(Term(value), dtype, node), dtype if any(t.dtype for t in terms) else "")
        return Term(Arith(op, operands), dtype)

    def _choice(self, op: str, terms: list[Term], node: ast.AST) -> Term:
        operands, dtype = self._alike(terms[1:], node)
        return Term(Arith(op, (self.cast(terms[0], "bool", node), *operands), "", dtype), dtype)

    def place(self, node: ast.Subscript) -> tuple[Buffer, tuple[Scalar, ...]]:
        """Read the buffer and the indices of an element."""
        buffer = self.names.get(dotted(node.value))
        if not isinstance(buffer, Buffer):
            raise refusal(node, f"{ast.unparse(node.value)[:40]} is not a buffer")
        indices = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if len(indices) != len(buffer.shape):
            raise refusal(node, f"{buffer.name} has {len(buffer.shape)} axes, and not {len(indices)}")
        return buffer, tuple(map(self.integer, indices))

    def term(self, node: ast.expr) -> Term:
        """Read any expression."""
        if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
            return (
                Term(const(node.value, "bool"), "bool") if isinstance(node.value, bool) else Term(node.value)
            )
        if isinstance(node, ast.Name):
            found = self.names.get(node.id)
            if isinstance(found, Buffer) and found.scope == BY_VALUE:
                return Term(found.name, found.dtype)
            if not isinstance(found, Term):
                raise refusal(node, f"{node.id} {'needs indices' if found else 'is not defined here'}")
            return found
        if isinstance(node, ast.Subscript):
            buffer, indices = self.place(node)
            return Term(Arith("load", indices, buffer.name), buffer.dtype)
        if isinstance(node, ast.Call):
            return self._call(node)
        if isinstance(node, ast.IfExp):
            return self._choice("select", [*map(self.term, (node.test, node.body, node.orelse))], node)
        if isinstance(node, ast.UnaryOp):
            return self._unary(node)
        if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            return self.combine(
                _OPERATORS[type(node.op)], [self.term(node.left), self.term(node.right)], node
            )
        if isinstance(node, ast.BoolOp):
            return self._chain(_OPERATORS[type(node.op)], [*map(self.term, node.values)], node)
        if isinstance(node, ast.Compare) and all(type(op) in _OPERATORS for op in node.ops):
            return self._comparison(node)
        raise refusal(node, f"{ast.unparse(node)[:40]} is not a scalar expression")

    def _comparison(self, node: ast.Compare) -> Term:
        """Read `a < b < c` as `a < b and b < c`."""
        terms = [*map(self.term, (node.left, *node.comparators))]
        terms[1:-1] = [_repeatable(term, node) for term in terms[1:-1]]
        pairs = [self.combine(_OPERATORS[type(op)], terms[i : i + 2], node) for i, op in enumerate(node.ops)]
        return self._chain("and", pairs, node)

    def _chain(self, op: str, terms: list[Term], node: ast.AST) -> Term:
        """Combine the terms from left to right."""
        if len(terms) > screen.MAX_NESTING // 4:
            raise refusal(node, f"too many operands of {op}")
        if len(terms) == 1:
            return terms[0]
        return self.combine(op, [self._chain(op, terms[:-1], node), terms[-1]], node)

    def _unary(self, node: ast.UnaryOp) -> Term:
        """Read a unary operator. A negation becomes a subtraction from zero."""
        operand = self.term(node.operand)
        if isinstance(node.op, ast.USub):
            return self.combine("-", [Term(0), operand], node) if operand.dtype else Term(-operand.value)
        if isinstance(node.op, ast.UAdd):
            return operand
        return self.combine("not" if isinstance(node.op, ast.Not) else "bitwise_not", [operand], node)

    def _call(self, node: ast.Call) -> Term:
        """Read a call, whose arguments may be dtypes."""
        name, arguments = dotted(node.func).removeprefix("T."), node.args
        match name, arguments:
            case "Cast", [dtype, value]:
                return Term(self.scalar(value, self.dtype(dtype)), self.dtype(dtype))
            case "cast", [value, dtype]:
                return Term(self.scalar(value, self.dtype(dtype)), self.dtype(dtype))
            case (("min_value" | "max_value"), [dtype]):
                kind = self.dtype(dtype)
                low, high = limits(kind)
                return Term(self.cast(Term(high if name == "max_value" else low), kind, node), kind)
            case _, [value] if name in DTYPES:
                return self._conversion(value, node)
        return self._function(name, [*map(self.term, arguments)], node)

    def _conversion(self, value: ast.expr, node: ast.Call) -> Term:
        """Read a call such as `T.float32(1)`. A huge float stands for the end of an integer type."""
        if isinstance(value, ast.Constant) and value.value in ("inf", "-inf"):
            term = Term(float(str(value.value)))
        else:
            term = self.term(value)
        kind = self.dtype(node.func)
        if kind not in FLOATS and isinstance(term.value, float) and abs(term.value) > 1e38:
            low, high = limits(kind)
            term = Term(high if term.value > 0 else low)
        return Term(self.cast(term, kind, node), kind)

    def _function(self, name: str, terms: list[Term], node: ast.Call) -> Term:
        """Read a call of a member of `T` whose arguments are all values."""
        if name in ("Select", "if_then_else") and len(terms) == 3:
            return self._choice("either" if name == "Select" else "select", terms, node)
        if name in ("likely", "abs", "Not") and len(terms) == 1:
            x = terms[0]
            if name == "abs" and x.dtype not in FLOATS:
                return self.combine(
                    "max", [_repeatable(x, node), self.combine("-", [Term(0), x], node)], node
                )
            return x if name == "likely" else self.combine({"abs": "fabs", "Not": "not"}[name], terms, node)
        binary = name in _SPELT_OUT or name == "pow" or (name in BITWISE and name != "bitwise_not")
        if (binary or name in FUNCTIONS or name in BITWISE) and len(terms) == (2 if binary else 1):
            term = self.combine(_SPELT_OUT.get(name, name), terms, node)
            return _unfolded(term) if name[0].isupper() else term
        raise refusal(node, f"T.{name} with {len(terms)} operands is not a scalar expression")


def _unfolded(term: Term) -> Term:
    """Return an operation that was written as a call of its node, and so must be printed as one."""
    if isinstance(term.value, Arith) and can_fold(term.value.op, term.value.operands):
        return term._replace(value=replace(term.value, text=UNFOLDED))
    return term


def _repeatable(term: Term, node: ast.AST) -> Term:
    """Return a term that is to be used twice, unless it is large. Each nesting of such terms doubles the tree."""
    if next(itertools.islice(trees.terms(term.value), _MAX_REPEATED, None), None):
        raise refusal(node, f"an operand is larger than the limit of {_MAX_REPEATED} terms")
    return term


def extent_of(node: ast.expr) -> ast.expr:
    """Return the expression of an extent, which in a signature TVM prints as a string."""
    if not (isinstance(node, ast.Constant) and isinstance(node.value, str)):
        return node
    tree = screen.syntax(node.value.strip(), "eval")
    if not isinstance(tree, ast.Expression):
        raise InvalidProgram("an extent is no expression")
    screen.check(tree.body)
    return tree.body
