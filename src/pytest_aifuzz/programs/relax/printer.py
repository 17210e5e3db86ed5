"""Prints a program as TVMScript. Its names and attributes must have passed `storage.check`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from ...core.arrays import unpack
from ..tir import printer as tir
from ..tir import scalars
from ..tir.printer import indented
from . import layouts
from . import nodes as n


def _tuple(texts: Iterable[str]) -> str:
    texts = list(texts)
    return f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})"


def _dims(dims: Iterable[n.Dim]) -> list[str]:
    texts = map(scalars.text, dims)
    return [text[1:-1] if text.startswith("(") else text for text in texts]


def type_text(type: n.Type, portable: bool = False, quoted: bool = False) -> str:
    """Return a type as TVMScript.

    With `portable`, TVM 0.25 reads it too. With `quoted`, symbolic extents are strings, as in its signatures.
    """
    dims = [repr(text) if quoted and not text.isdigit() else text for text in _dims(n.dims_of(type))]
    if isinstance(type, n.Tensor):
        return f'R.Tensor({_tuple(dims)}, "{type.dtype}")'
    if isinstance(type, n.ShapeType):
        return f"R.Shape([{', '.join(dims)}])"
    if isinstance(type, n.PrimType):
        return f'R.Prim("{type.dtype}")' if portable else f"T.{type.dtype}"
    if isinstance(type, n.TupleType):
        return f"R.Tuple({', '.join(type_text(field, portable, quoted) for field in type.fields)})"
    if type.kind == "any":
        return "R.Object" if portable else "R.Any"
    known = []
    if type.dtype:
        known.append(f'dtype="{type.dtype}"')
    if type.ndim >= 0:
        known.append(f"ndim={type.ndim}")
    return f"R.{type.kind.title()}({', '.join(known)})"


def _values(x: np.ndarray) -> str:
    if x.ndim:
        return f"[{', '.join(_values(np.asarray(row)) for row in x)}]"
    # `str` gives the shortest digits that read back as the same value of the array's own type.
    return str(x[()]) if np.isfinite(x) else f'float("{x}")'


def _constant(x: np.ndarray) -> str:
    if 0 in x.shape[:-1]:  # Nested lists end at the first empty axis.
        return f'R.zeros(R.shape({list(x.shape)}), dtype="{x.dtype}")'
    return f'R.const({_values(x)}, "{x.dtype}")'


def _attribute(key: str, setting: object) -> str:
    if key != "index_map":
        return repr(setting)
    parameters, results = layouts.indices(str(setting))
    return f"lambda {', '.join(parameters)}: {_tuple(_dims(results))}"


class _ModulePrinter:
    """Prints the parts of one program. With `standalone`, they are as `script` describes."""

    def __init__(self, program: n.Program, standalone: bool) -> None:
        self._program = program
        self._standalone = standalone

    def type(self, type: n.Type, quoted: bool = False) -> str:
        return type_text(type, self._standalone, quoted and self._standalone)

    def expression(self, value: n.Expr) -> str:
        """Return the text of an expression that fits on one line."""
        parts = [self.expression(operand) for operand in n.operands(value)]
        if isinstance(value, n.Var):
            return value.name
        if isinstance(value, n.Const):
            return _constant(unpack(value.array))
        if isinstance(value, n.Shape):
            return f"R.shape([{', '.join(_dims(value.dims))}])"
        if isinstance(value, n.Prim):
            return f"R.prim_value({_dims([value.value])[0]})"
        if isinstance(value, n.Item):
            return f"{parts[0]}[{value.index}]"
        if isinstance(value, n.Op):
            attributes = [f"{key}={_attribute(key, setting)}" for key, setting in value.attributes.items()]
            return f"R.{value.name}({', '.join([*parts, *attributes])})"
        if isinstance(value, n.Call):
            callee = f"Module.{value.callee}" if value.callee in self._program.functions else value.callee
            return f"{callee}({', '.join(parts)})"
        if isinstance(value, n.Foreign):
            return f"recorded({', '.join(parts)})"
        if isinstance(value, n.CallTir):
            return self._call_tir(value, parts)
        return _tuple(parts)

    def _call_tir(self, call: n.CallTir, operands: list[str]) -> str:
        if isinstance(call.result, n.TupleType):
            types = f"[{', '.join(map(type_text, call.result.fields))}]"
        else:
            types = type_text(call.result)
        keyword = "" if self._standalone else "out_ty="  # Releases differ in its name.
        return f"R.call_tir(Module.{call.kernel}, {_tuple(operands)}, {keyword}{types})"

    def binding(self, binding: n.Binding) -> Iterator[str]:
        """Yield the lines of a binding."""
        name, value = binding.name, binding.value
        if isinstance(value, n.Function):
            yield from self.function(name, value, private=False, declare=False)
        elif isinstance(value, n.If):
            for head, body in (
                (f"if {self.expression(value.condition)}:", value.then),
                ("else:", value.otherwise),
            ):
                yield head
                yield from indented([*self.body(body), *self.binding(n.Binding(name, body.result))])
        elif isinstance(value, n.Cast) and binding.type:
            yield f"{name} = R.match_cast({self.expression(value.value)}, {self.type(binding.type)})"
        # The parser reads `R.Shape([])` as any shape, so that annotation would change the program.
        elif (
            self._standalone and isinstance(value, n.Op) and binding.type and binding.type != n.ShapeType(())
        ):
            yield f"{name}: {self.type(binding.type)} = {self.expression(value)}"
        else:
            yield f"{name} = {self.expression(value)}"

    def body(self, body: n.Body) -> Iterator[str]:
        """Yield the lines of the bindings, without the result."""
        for bindings, outputs in n.blocks(body):
            lines = [line for binding in bindings for line in self.binding(binding)]
            if outputs is None:
                yield from lines
            else:
                yield "with R.dataflow():"
                yield from indented([*lines, f"R.output({', '.join(outputs)})"])

    def function(self, name: str, function: n.Function, private: bool, declare: bool = True) -> Iterator[str]:
        """Yield the lines of a function. With `declare`, it declares its own symbolic variables."""
        yield _decorator(private, function.pure)
        parameters = ", ".join(
            f"{key}: {self.type(type, declare)}" for key, type in function.parameters.items()
        )
        result = f" -> {self.type(function.result, declare)}" if function.result else ""
        yield f"def {name}({parameters}){result}:"
        lines = []
        if function.attributes:
            lines.append(f"R.func_attr({function.attributes!r})")
        if declare:
            above = set() if self._standalone else _in_signatures(function)
            lines += [f"{symbol} = T.int64()" for symbol in sorted(set(n.symbols_of(function)) - above)]
        yield from indented(
            [*lines, *self.body(function.body), f"return {self.expression(function.body.result)}"]
        )


def _decorator(private: bool, pure: bool) -> str:
    options = []
    if private:
        options.append("private=True")
    if not pure:
        options.append("pure=False")
    return f"@R.function({', '.join(options)})" if options else "@R.function"


def _in_signatures(function: n.Function) -> set[str]:
    return n.defined_by(function.parameters.values())


def script(program: n.Program, standalone: bool = False) -> str:
    """Return the program as TVMScript.

    With `standalone`, any release of TVM from 0.25 on can parse it, and each operator has the type that is
    expected of it, which TVM's parser checks.
    """
    printer = _ModulePrinter(program, standalone)
    symbols = {name for kernel in program.kernels.values() for name in tir.symbols(kernel)}
    symbols |= {name for function in program.functions.values() for name in _in_signatures(function)}
    members = [
        tir.script(kernel, name, private=True).splitlines() if standalone else list(tir.lines(name, kernel))
        for name, kernel in program.kernels.items()
    ]
    members += [
        list(printer.function(name, f, private=name != "main")) for name, f in program.functions.items()
    ]
    head = "" if standalone else "".join(f'{name} = TypeVar("{name}")\n' for name in sorted(symbols))
    body = "\n\n".join("\n".join(indented(lines)) for lines in members)
    return f"{head}@I.ir_module\nclass Module:\n{body}\n"
