"""Joins a program of ours to the recorded module that is its foreign part. Importing this imports TVM."""

from __future__ import annotations

from typing import Any

import tvm
import tvm_ffi
from tvm import relax

from . import nodes as n
from .reader import ModuleReader

_PLACEHOLDER = "aifuzz.recorded"


def placeholder(arguments: Any, result: Any) -> Any:
    """Return a call that keeps the place of the recorded part while our bindings are built."""
    return relax.op.call_pure_packed(_PLACEHOLDER, arguments, ty_args=result)


def _is_placeholder(binding: Any) -> bool:
    arguments: Any = binding.value.args if isinstance(binding.value, relax.Call) else ()
    return bool(arguments) and getattr(arguments[0], "global_symbol", "") == _PLACEHOLDER


def signature(function: Any) -> tuple[list[tuple[str, n.Type]], n.Type, dict[str, Any]]:
    """Return a function's parameters, its result, and its symbolic variables by the names that those types use."""
    reader = ModuleReader({})
    parameters = [(reader.names.of(p), reader.type(p.ty)) for p in function.params]
    symbols = {
        reader.names.of(variable): variable for variable in relax.analysis.defined_symbolic_vars(function)
    }
    return parameters, reader.type(function.ret_ty), symbols


class RecordedModule:
    """The module of a program's foreign part, as TVM loads it."""

    def __init__(self, program: n.Program) -> None:
        assert program.foreign
        self._part = program.foreign
        self._module = tvm.ir.load_json(self._part.module.decode())
        self._entry = self._module[self._part.entry]
        self.symbols = signature(self._entry)[2]

    def grafted(self, context: Any) -> Any:
        """Return the recorded module, in which the entry has the bindings of our `main` around its own."""
        main, entry = context["main"], self._entry
        body, module = self._body(main.body), self._module.clone()
        for name, function in context.functions_items():
            if name.name_hint != "main":
                module[name] = function
        module[self._part.entry] = relax.Function(
            self._parameters(main), body, main.ret_ty, entry.is_pure, entry.attrs
        )
        return relax.transform.Normalize()(module)

    def _body(self, ours: Any) -> Any:
        """Return our body with the entry's blocks in the place of the placeholder."""
        entry, blocks, result = self._entry, [], ours.body
        fed = [entry.params[place] for place in self._part.places]
        for block in ours.blocks:
            bindings = list(block.bindings)
            for index in [index for index, binding in enumerate(bindings) if _is_placeholder(binding)]:
                call = bindings[index]
                values = dict(zip(fed, call.value.args[1].fields, strict=True))
                body = (entry.bind_params(values) if values else entry).body
                blocks += [relax.BindingBlock(bindings[:index]), *body.blocks]
                if len(ours.blocks) == len(bindings) == 1 and result.same_as(call.var):
                    bindings, result = [], body.body
                elif tvm_ffi.structural_equal(body.body.ty, call.var.ty):
                    bindings[: index + 1] = [relax.VarBinding(call.var, body.body)]
                else:
                    bindings[: index + 1] = [relax.MatchCast(call.var, body.body, call.var.ty)]
            blocks.append(type(block)(bindings))
        return relax.SeqExpr([block for block in blocks if block.bindings], result)

    def _parameters(self, main: Any) -> list[Any]:
        """Return the entry's parameters, and then ours. Passes tell inputs from weights by their places."""
        ours = {str(parameter.name): parameter for parameter in main.params}
        names = [name for name, _ in signature(self._entry)[0]]
        parameters = []
        for place, (name, parameter) in enumerate(zip(names, self._entry.params, strict=True)):
            if place not in self._part.places:
                parameters.append(parameter)
            elif name in ours:
                parameters.append(ours.pop(name))
        return [*parameters, *ours.values()]
