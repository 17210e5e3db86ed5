"""Makes a program of a user's function or module, by recording the tensor operators that it calls."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from torch.utils._pytree import tree_leaves, tree_map_only

from ...core.case import Array
from ...core.errors import InvalidProgram
from ...core.messages import first_line, headline
from ..calls.call import DTYPES, Tensor
from ..torch.exports import without_trace_log
from ..torch.values import to_numpy
from .editing import TO_BFLOAT16, tidied
from .execution import memory_of
from .program import Program, Statement, check, is_free_name
from .recording import Recorder
from .reference import build
from .spelling import METHOD

#: Gives the positional and the keyword arguments, anew for each call.
Examples = Callable[[], tuple[Sequence[Any], Mapping[str, Any]]]
#: Runs the user's function on its arguments, and may turn its error into one that says where it has started.
Calling = Callable[[Callable[[], Any]], Any]


def _tensors(value: Any) -> list[torch.Tensor]:
    return [x for x in tree_leaves(value) if isinstance(x, torch.Tensor)]


def _arrays(tensors: Sequence[torch.Tensor]) -> list[Array]:
    return to_numpy([x.float() if x.dtype == torch.bfloat16 else x for x in tensors])


class _Tracer(Recorder):
    """Records a run. Tensors that come from outside it, such as weights, become inputs too."""

    def __init__(self) -> None:
        super().__init__()
        self.arrays: dict[str, Array] = {}
        self.setup: list[Statement] = []
        self.body: list[Statement] = []
        self.weights: list[str] = []
        self.gradients: list[str] = []
        #: Why the run cannot be stored. An error in the middle of it would look like the user's own.
        self.problem = ""
        #: By memory, the argument that holds all of it, with that as a tensor and its values at the start.
        self._bases: dict[int, tuple[str, torch.Tensor, Array]] = {}

    @property
    def written(self) -> list[str]:
        """The arguments whose memory has changed."""
        return [name for name, x, old in self._bases.values() if _arrays([x])[0].tobytes() != old.tobytes()]

    def take(self, x: torch.Tensor, name: str) -> str:
        """Make an argument of a tensor. One that shares memory or has gaps is a view of an input that holds it all."""
        dtype = str(x.dtype).removeprefix("torch.")
        if dtype not in (*DTYPES, "bfloat16") or x.layout != torch.strided or x.device.type != "cpu":
            raise InvalidProgram(
                f"it has a tensor of {x.dtype} on {x.device}; only dense ones of common types on the CPU can be stored"
            )
        length = x.untyped_storage().nbytes() // x.element_size()
        is_whole = x.is_contiguous() and x.numel() == length and memory_of(x) not in self._bases
        if memory_of(x) not in self._bases:
            whole = x.detach() if is_whole else x.detach().as_strided((length,), (1,), 0)
            base = name if is_whole else self.fresh_name("a" if dtype == "bfloat16" else "x")
            held_by = self.fresh_name("x") if dtype == "bfloat16" else base
            (self.arrays[held_by],) = _arrays([whole])
            if held_by != base:
                self.setup.append(Statement(TO_BFLOAT16, [{"tensor": held_by}], results=base))
            self._bases[memory_of(x)] = base, whole, self.arrays[held_by]
        if not is_whole:
            geometry = [list(x.shape), list(x.stride()), x.storage_offset()]
            operand = {"tensor": self._bases[memory_of(x)][0]}
            self.setup.append(Statement(f"{METHOD}as_strided", [operand, *geometry], results=name))
        self.give_name(x, name)
        return name

    def name_unknown(self, x: torch.Tensor) -> str:
        self.weights.append(name := self.take(x, self.fresh_name("x")))
        return name

    def record(self, target: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        operands = _tensors((args, kwargs))
        try:
            statement = self.statement(target, args, kwargs)
        except InvalidProgram as error:
            self.problem = self.problem or (f"in its call of {target}, {error}" if operands else "")
            return function(*args, **kwargs)
        versions = [x._version for x in operands]
        result = function(*args, **kwargs)
        if any(y.layout != torch.strided for y in _tensors(result)):
            self.problem = self.problem or f"{target} gives a tensor that is not dense"
        is_in_place = any(
            x is result and x._version != old for x, old in zip(operands, versions, strict=True)
        )
        self.body.append(statement if is_in_place or result is None else self.with_results(statement, result))
        return result

    def pass_through(self, target: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        result = function(*args, **kwargs)
        if _tensors(result) and _tensors((args, kwargs)):
            self.problem = (
                self.problem or f"it calls {target or function}, which is not one of torch's tensor operators"
            )
        return result


def parameter_names(function: Any) -> list[str]:
    """Return the names of the parameters that a function or a module has by position."""
    parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    return [
        each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]


def traced(
    function: Any,
    examples: Examples,
    names: Sequence[str],
    keeps_weights: bool,
    calling: Calling = lambda call: call(),
) -> tuple[Program, dict[str, Array]]:
    """Return the program of one call and its inputs, or raise `InvalidProgram`.

    `names` are for the positional arguments. With `keeps_weights`, a module's weights are constants, and not inputs.
    """
    tracer, (args, kwargs), own = _Tracer(), examples(), deepcopy(function)
    given = {id(x): name for name, x in [*zip(names, args, strict=False), *kwargs.items()]}
    for x in {id(x): x for x in _tensors((args, kwargs))}.values():
        name = given.get(id(x), "")
        # Names like ours could clash with those that are made up later.
        name = tracer.take(
            x, name if is_free_name(name) and not name[1:].isdigit() else tracer.fresh_name("x")
        )
        tracer.gradients += [name] if x.requires_grad and name in tracer.arrays else []
    with (
        warnings.catch_warnings(action="ignore"),
        without_trace_log(),
        torch.no_grad(),
        torch.random.fork_rng(devices=()),
    ):
        torch.manual_seed(0)
        with tracer:
            results = list({id(y): y for y in _tensors(calling(lambda: own(*args, **kwargs)))}.values())
        if tracer.problem:
            raise InvalidProgram(tracer.problem)
        program, inputs = _program(tracer, results, keeps_weights)
        _require_same(
            "its recorded operators", lambda: build(program)(*map(torch.tensor, inputs.values())), results
        )
        return replace(program, graph_break=_graph_break(deepcopy(function), examples, results)), inputs


def _program(
    tracer: _Tracer, results: list[torch.Tensor], keeps_weights: bool
) -> tuple[Program, dict[str, Array]]:
    if any(y.is_complex() for y in results):
        raise InvalidProgram("it returns a complex tensor; return torch.view_as_real of that")
    # The caller's own input for an argument in bfloat16 is a float32 one, which shows no write.
    narrow = [name for name in tracer.written if name not in tracer.arrays]
    returns = [*(tracer.name(y) for y in results), *narrow]
    watched = [name for name in tracer.written if name in tracer.arrays]
    outside = {*watched, *returns, *(name for each in tracer.setup for name in each.reads)}
    constants = {name for name in tracer.weights if keeps_weights and name not in outside}
    program = Program(
        tensors={
            n: Tensor(x.dtype.name, x.shape, data=b"" if n in constants else None)
            for n, x in tracer.arrays.items()
        },
        setup=tracer.setup,
        body=tracer.body,
        returns=returns,
        watched=watched,
        gradients=tracer.gradients,
        widened=[*dict.fromkeys([*(tracer.name(y) for y in results if y.dtype == torch.bfloat16), *narrow])],
    )
    program, inputs = tidied(program, tracer.arrays)
    if not (program.body and program.output_names):
        raise InvalidProgram("it neither computes a tensor nor writes to one")
    check(program)
    return program, inputs


def _require_same(what: str, run: Callable[[], Any], results: list[torch.Tensor]) -> None:
    """Raise `InvalidProgram` unless the outputs of a run start with the function's own."""
    torch.manual_seed(0)
    outputs = list({id(y): y for y in _tensors(run())}.values())
    for ours, theirs in zip(_arrays(outputs), _arrays(results), strict=False):
        if ours.dtype != theirs.dtype or not np.array_equal(ours, theirs, equal_nan=True):
            raise InvalidProgram(
                f"{what} give other results than it does, so it cannot be stored as a program"
            )


def _graph_break(function: Any, examples: Examples, results: list[torch.Tensor]) -> str:
    """Return why Dynamo cannot put the function into one graph, or nothing. A program has none of its Python."""
    errors = torch._dynamo.exc
    args, kwargs = examples()
    torch.compiler.reset()
    try:
        compiled = torch.compile(function, backend="eager", fullgraph=True)
        _require_same("the operators that Dynamo captures", lambda: compiled(*args, **kwargs), results)
    except (errors.Unsupported, errors.UserError) as error:
        return first_line(error)
    except errors.TorchDynamoException as error:
        raise InvalidProgram(
            f"Dynamo fails on its Python, which a program cannot hold: {headline(error)}"
        ) from error
    return ""


def is_model(thing: object) -> bool:
    """Say whether an object of a user's file is one that `of_object` takes."""
    is_module_class = isinstance(thing, type) and issubclass(thing, torch.nn.Module)
    return is_module_class or isinstance(thing, torch.nn.Module | partial) or inspect.isroutine(thing)


def of_object(thing: Any, given: Any, calling: Calling) -> tuple[Program, dict[str, Array]]:
    """Return the program of a function, a module or a module's class. `given` is what `example_inputs()` may return."""
    function = calling(lambda: thing().eval()) if isinstance(thing, type) else thing
    if isinstance(given, Mapping):
        args, kwargs = [], dict(given)
    else:
        args, kwargs = list(given) if isinstance(given, list | tuple) else [given], {}
    arguments = tree_map_only(np.ndarray, torch.tensor, (args, kwargs))
    # A copy keeps which tensors share memory.
    return traced(function, lambda: deepcopy(arguments), parameter_names(function), False, calling)


def of_module(module: Any, inputs: Mapping[str, Array]) -> tuple[Program, dict[str, Array]]:
    """Return the program of a module that a user's strategy has drawn, with its inputs."""
    return traced(
        module, lambda: ([*map(torch.tensor, inputs.values())], {}), list(inputs), keeps_weights=True
    )
