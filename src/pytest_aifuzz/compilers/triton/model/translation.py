"""Rewrites a kernel's LLVM IR for the CPU, and for the older LLVM of llvmlite."""

from __future__ import annotations

import re

import numpy as np

from .bfloat import BfloatArithmetic
from .memory import SHARED_START, UNMODELLED_START
from .syntax import LLVM_TYPE, split_operands, type_of
from .traps import NotModelled, Trap, layout_of

#: Metadata, attributes, comments, and the flags that allow an optimiser to be careless.
_NOTES = re.compile(
    r", !\w.*| #\d+(?=,|$)|\s*; preds.*| (?:nnan|ninf|nsz|arcp|contract|afn|reassoc|fast)(?= )"
)
_CALL = re.compile(
    rf'(%\S+ = )?(?:\w+ )?call .*?({LLVM_TYPE}) (?:@([\w.]+)|asm (?:\w+ )*"(.*)", "([^"]*)")\((.*)\)'
)
_ACCESS = re.compile(
    r"(%\S+ = )?(load|store|atomicrmw)(?: atomic)?(?: volatile)? (.*ptr addrspace.*?)"
    r'(?: syncscope\(".*"\))?(?: (?:unordered|monotonic|acquire|release|acq_rel|seq_cst))?, align (\d+)'
)
_DIVISION = re.compile(rf"(%\S+ = )([su](?:div|rem))(?: exact)? ({LLVM_TYPE}) (.*), (%\S+)")
_FLOAT_TOKEN = re.compile(
    r"(?<![\w.%@])(?:(half|bfloat|float|double)\b|f0x([0-9A-F]+)|([-+]?\d+\.\d+(?:e[-+]?\d+)?|[-+]inf)"
    r"|[-+][qs]?nan(?:\(\w+\))?)"
)
#: The intrinsics that mean the same on every processor.
_PORTABLE = re.compile(
    r"llvm\.(abs|assume|bitreverse|bswap|ceil|copysign|cos|ct[lt]z|ctpop|exp2?|fabs|floor|fma|fmuladd|frexp|fsh[lr]"
    r"|is\.fpclass|ldexp|lifetime|log2?|(max|min)(num|imum)|rint|round|roundeven|sin|sqrt|trunc|vector\.reduce"
    r"|[su](max|min|cmp|(add|sub)\.sat|(add|sub|mul)\.with\.overflow))\b"
)
#: NVIDIA's libdevice asks for its settings by name.
_LIBDEVICE_SETTINGS = {"__CUDA_FTZ": 1, "__CUDA_PREC_SQRT": 0, "__CUDA_PREC_DIV": 0}


def float_literal(value: float, llvm_type: str) -> str:
    """Return a float as every LLVM reads it."""
    rounded = np.array(value).astype(layout_of(llvm_type)[0])
    if llvm_type in ("half", "bfloat"):
        return f"0x{'H' if llvm_type == 'half' else 'R'}{int(rounded.view(np.uint16)):04X}"
    return f"0x{int(rounded.astype(np.float64).view(np.uint64)):016X}"


def _with_old_floats(line: str) -> str:
    """Rewrite the float literals of a line. Each has the type that is named last before it."""
    llvm_type = "double"

    def rewritten(token: re.Match[str]) -> str:
        nonlocal llvm_type
        if token[1]:
            llvm_type = token[1]
            return llvm_type
        if token[2]:
            dtype = layout_of(llvm_type)[0]
            return float_literal(
                float(np.array(int(token[2], 16), f"u{dtype.itemsize}").view(dtype)), llvm_type
            )
        return float_literal(float(token[3] or "nan"), llvm_type)

    return _FLOAT_TOKEN.sub(rewritten, line)


class Translation:
    """The functions of a kernel for the CPU. They call `@suspend` at each trap, and never touch the GPU's memory."""

    def __init__(self, llir: str) -> None:
        #: By its number, each trap. Numbers rise with the place in the text.
        self.traps: list[Trap] = []
        #: The kernel's name, and the types of its parameters.
        self.kernel = ""
        self.parameters: list[str] = []
        self._kinds: dict[tuple[str, ...], Trap] = {}
        self._stubs: dict[tuple[str, ...], int] = {}
        self._defined = set(re.findall(r"(?m)^define .*?@([\w.]+)\(", llir))
        self._strings = dict(re.findall(r'(?m)^(@\S+) = .* c"(\w+)\\00"', llir))
        self._stub_lines: list[str] = []
        self._addresses = {
            name: f"inttoptr (i64 {SHARED_START if name == '@global_smem' else UNMODELLED_START} to ptr addrspace({space}))"
            for name, space in re.findall(r"(?m)^(@\S+) = .*?addrspace\((\d+)\)", llir)
        }
        functions = re.findall(r"(?ms)^(define .*?)\n(.*?)^}", llir)
        lines = [line for head, body in functions for line in self._function(head, body)]
        bfloat = BfloatArithmetic()
        lines = [bfloat.rewritten(line) if "bfloat" in line else line for line in lines]
        self.text = bfloat.finished("\n".join([*lines, *self._stub_lines]))

    def _function(self, head: str, body: str) -> list[str]:
        found = re.match(rf"define .*?({LLVM_TYPE}) @([\w.]+)\((.*%[\w.]+|)\)", head)
        if not found or re.search(r"addrspacecast|addrspace\(5\)|cmpxchg", body):
            raise NotModelled("generic or private pointers, or cmpxchg")
        parameters = split_operands(found[3])
        if "_kernel " in head:
            self.kernel, self.parameters = found[2], [type_of(each) for each in parameters]
        plain = ", ".join(f"{type_of(each)} {each.rpartition(' ')[2]}" for each in parameters)
        lines = (self._instruction(_NOTES.sub("", line).strip()) for line in body.splitlines())
        return [f"define {found[1]} @{found[2]}({plain}) {{", *filter(None, lines), "}"]

    def _instruction(self, line: str) -> str:
        if line.startswith(("fence", "#dbg")):
            return ""
        if "@" in line and self._addresses:
            line = re.sub(r"@[\w.]+", lambda name: self._addresses.get(name[0], name[0]), line)
        if "call " in line and (call := _CALL.fullmatch(line)):
            return self._call(
                call[1] or "", call[2], call[3] or call[4], call[5] or "", _with_old_floats(call[6])
            )
        line = _with_old_floats(line)
        if "addrspace" in line and (access := _ACCESS.fullmatch(line)):
            return self._access(access[1] or "", access[2], access[3], access[4])
        # A CPU would fault on a divisor of zero in a thread whose result nobody uses.
        if division := _DIVISION.fullmatch(line):
            target, name, llvm_type, *operands = division.groups()
            return self._trap(target, name, llvm_type, [f"{llvm_type} {each}" for each in operands])
        return line

    def _call(self, target: str, result: str, name: str, constraints: str, arguments: str) -> str:
        if (
            name == "__nvvm_reflect"
            and (setting := self._strings.get(arguments.split()[-1])) in _LIBDEVICE_SETTINGS
        ):
            return f"{target}add i32 0, {_LIBDEVICE_SETTINGS[str(setting)]}"
        if name in self._defined or _PORTABLE.match(name):
            return "" if name == "llvm.assume" else f"{target}call {result} @{name}({arguments})"
        return self._trap(target, name, result, split_operands(arguments), constraints)

    def _access(self, target: str, kind: str, rest: str, alignment: str) -> str:
        if kind == "atomicrmw":
            operation, _, rest = rest.partition(" ")
            pointer, value = split_operands(rest)
            return self._trap(target, f"atomicrmw {operation}", type_of(value), [pointer, value])
        first, pointer = split_operands(rest)
        if "addrspace" not in type_of(pointer):
            raise NotModelled("a pointer that is kept in private memory")
        name = f"{kind} align {alignment}"
        if kind == "store":
            return self._trap("", name, "void", [pointer, first])
        if flags := re.fullmatch(r"<(8|16|32|64) x i1>", first):  # Each takes one bit.
            bits, integer = f"%bits.{len(self.traps)}", f"i{flags[1]}"
            return f"{self._trap(f'{bits} = ', name, integer, [pointer])}\n{target}bitcast {integer} {bits} to {first}"
        return self._trap(target, name, first, [pointer])

    def _trap(self, target: str, name: str, result: str, operands: list[str], constraints: str = "") -> str:
        """Return the call of the stub that stops a thread with these operands."""
        signature = (result, *map(type_of, operands))
        if (name, constraints, *signature) not in self._kinds:
            results = [] if result == "void" else split_operands(result.strip("{}"))
            self._kinds[name, constraints, *signature] = Trap(name, signature[1:], results, constraints)
        trap = self._kinds[name, constraints, *signature]
        if signature not in self._stubs:
            self._stubs[signature] = len(self._stubs)
            self._stub_lines += _stub(self._stubs[signature], trap, result)
        self.traps.append(trap)
        arguments = ", ".join([f"i32 {len(self.traps) - 1}", *operands])
        return f"{target}call {result} @stub.{self._stubs[signature]}({arguments})"


def _stub(number: int, trap: Trap, result: str) -> list[str]:
    """Return a function that puts its operands into the thread's record, suspends it, and returns the results there."""
    parameters = "".join(f", {llvm_type} %a{index}" for index, llvm_type in enumerate(trap.operands))
    lines = [f"define {result} @stub.{number}(i32 %trap{parameters}) {{", "%record = load ptr, ptr @record"]
    lines += [
        f"%p{index} = getelementptr i8, ptr %record, i64 {start}" for index, start in enumerate(trap.starts)
    ]
    lines += [
        f"store {llvm_type} %a{index}, ptr %p{index}, align 8"
        for index, llvm_type in enumerate(trap.operands)
    ]
    lines.append("call void @suspend(i32 %trap)")
    value = "poison" if trap.results else ""
    for index, llvm_type in enumerate(trap.results):
        lines.append(f"%r{index} = load {llvm_type}, ptr %p{len(trap.operands) + index}, align 8")
        if result.startswith("{"):
            lines.append(f"%s{index} = insertvalue {result} {value}, {llvm_type} %r{index}, {index}")
        value = f"%s{index}" if result.startswith("{") else "%r0"
    return [*lines, f"ret {result} {value}", "}"]
