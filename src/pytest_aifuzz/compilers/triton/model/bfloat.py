"""Keeps bfloat16 away from LLVM's code generator for the CPU, which passes vectors of it wrongly.

Its values are held as `i16`. Each instruction that computes with them is done in `float`, and its result is rounded.
"""

from __future__ import annotations

import re
from string import Template

from .syntax import split_operands

_BFLOAT = r"<\d+ x bfloat>|bfloat"
_ARITHMETIC = re.compile(rf"(%\S+) = (f(?:add|sub|mul|div|rem|neg)|fcmp \w+) ({_BFLOAT}) (.*)")
_CONVERSION = re.compile(r"(%\S+) = (fpext|fptrunc|fpto[su]i|[su]itofp)(?: nneg)? (<[^>]*>|\w+) (.*) to (.*)")
_INTRINSIC = re.compile(r"(%\S+) = call (<[^>]*>|\w+) @(llvm\.[\w.]+bf16)\((.*)\)")
_HELPERS = Template("""
define $float @widen.$count($short %x) {
  %bits = zext $short %x to $long
  %high = shl $long %bits, $n16
  %y = bitcast $long %high to $float
  ret $float %y
}
define $short @narrow.$count($float %x) {
  %bits = bitcast $float %x to $long
  %kept = lshr $long %bits, $n16
  %odd = and $long %kept, $n1
  %half = add $long %odd, $n32767
  %up = add $long %bits, %half
  %is_nan = fcmp uno $float %x, %x
  %rounded = select $bool %is_nan, $long $n2143289344, $long %up
  %high = lshr $long %rounded, $n16
  %y = trunc $long %high to $short
  ret $short %y
}""")


class BfloatArithmetic:
    """Rewrites instructions, and collects the functions that the rewritten ones call."""

    def __init__(self) -> None:
        self._counts: set[int] = set()
        self._lines: list[str] = []
        self._temporaries = 0

    def rewritten(self, line: str) -> str:
        """Return the instructions that do the work of one."""
        self._lines = []
        if found := _ARITHMETIC.fullmatch(line):
            target, operation, kind, operands = found.groups()
            wide = ", ".join(self._widened(kind, each) for each in split_operands(operands))
            self._finish(
                target, "" if operation.startswith("fcmp") else kind, f"{operation} {_as_float(kind)} {wide}"
            )
        elif found := _CONVERSION.fullmatch(line):
            target, operation, old, operand, new = found.groups()
            value = self._widened(old, operand)
            operation = "bitcast" if _as_float(old) == _as_float(new) else operation
            self._finish(target, new, f"{operation} {_as_float(old)} {value} to {_as_float(new)}")
        elif found := _INTRINSIC.fullmatch(line):
            target, kind, name, operands = found.groups()
            typed = (re.match(r"(<[^>]*>|\w+) (?:noundef )?(.*)", each) for each in split_operands(operands))
            wide = ", ".join(
                f"{_as_float(each[1])} {self._widened(each[1], each[2])}" for each in typed if each
            )
            self._finish(target, kind, f"call {_as_float(kind)} @{name.replace('bf16', 'f32')}({wide})")
        return "\n".join(self._lines) or line

    def _temporary(self, instruction: str) -> str:
        self._temporaries += 1
        self._lines.append(f"%wide.{self._temporaries} = {instruction}")
        return f"%wide.{self._temporaries}"

    def _count(self, kind: str) -> int:
        """Return the elements of a vector type, or 0 for a scalar, and note that it needs the helpers."""
        count = int(kind[1:].split()[0]) if kind.startswith("<") else 0
        self._counts.add(count)
        return count

    def _widened(self, kind: str, value: str) -> str:
        if "bfloat" not in kind:
            return value
        return self._temporary(f"call {_as_float(kind)} @widen.{self._count(kind)}({kind} {value})")

    def _finish(self, target: str, kind: str, instruction: str) -> None:
        if "bfloat" in kind:
            instruction = (
                f"call {kind} @narrow.{self._count(kind)}({_as_float(kind)} {self._temporary(instruction)})"
            )
        self._lines.append(f"{target} = {instruction}")

    def finished(self, text: str) -> str:
        """Return the text of a module with the helpers, and with integers for all that is bfloat16."""
        for count in sorted(self._counts):
            kinds = {"short": "i16", "long": "i32", "float": "float", "bool": "i1"}
            names = {name: f"<{count} x {kind}>" if count else kind for name, kind in kinds.items()}
            numbers = {f"n{n}": f"splat (i32 {n})" if count else n for n in (1, 16, 32767, 2143289344)}
            text += _HELPERS.substitute(names | numbers, count=count)
        return re.sub(r"\b0xR([0-9A-F]{4})", lambda bits: str(int(bits[1], 16)), text).replace(
            "bfloat", "i16"
        )


def _as_float(kind: str) -> str:
    return kind.replace("bfloat", "float")
