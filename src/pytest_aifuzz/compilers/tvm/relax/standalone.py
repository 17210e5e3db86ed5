"""Builds and runs a Relax module, one step to a function.

They go into reproducers and to other interpreters, so they must work with every supported release of TVM.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ....core.case import Array
from ....programs.relax.passes import kind_of, must_be_well_formed_after, result_type, type_of
from ....programs.tvmscript.answers import WrongAnswer
from ..baseline import TARGET
from ..driver import LOWERING, optimise

#: The pass that every build starts with, since the virtual machine has no local functions.
LIFT = "LambdaLift"


def parse(source: str) -> Any:
    """Return the module of a text, which is TVMScript or TVM's JSON."""
    import tvm

    if source.lstrip().startswith("{"):
        return tvm.ir.load_json(source)
    parsed = tvm.script.from_source(source)
    return parsed if isinstance(parsed, tvm.IRModule) else tvm.IRModule({"main": parsed})


def must_be_well_formed(module: Any) -> None:
    import tvm

    tvm.relax.analysis.well_formed(module)


def lambda_lifted(module: Any) -> Any:
    """Return the module with its local functions moved to the top."""
    import tvm

    result = tvm.relax.transform.LambdaLift()(module)
    must_be_well_formed_after(LIFT, result)
    return result


@contextmanager
def checking_each_pass() -> Iterator[Any]:
    """Yield an instrument that requires a well-formed module after each Relax pass of a pipeline."""
    import tvm

    faults = []

    @tvm.instrument.pass_instrument
    class Check:
        def run_after_pass(self, module: Any, info: Any) -> None:
            if hasattr(tvm.relax.transform, info.name) and not info.name.startswith("Normalize"):
                try:
                    must_be_well_formed_after(str(info.name), module)
                except WrongAnswer as wrong:
                    faults.append(wrong)
                    raise

    try:
        yield Check()
    except Exception:
        if faults:  # On its way through TVM's native code, the error has lost its class and its fields.
            raise faults[0] from None
        raise


def lowered(
    module: Any,
    target: Any,
    named: Sequence[str] = (),
    fuse: bool = False,
    disabled: Sequence[str] = (),
    instruments: Sequence[Any] = (),
) -> Any:
    """Run the passes of a build, and check the module after each."""
    with checking_each_pass() as check:
        return optimise(module, target, named, fuse, disabled, [*instruments, check])


def unoptimised(module: Any) -> Callable[[Mapping[str, Array]], list[Array]]:
    """Build with the fewest passes. The memory comes from no pool, so that none has values of an earlier run."""
    import tvm

    plain = lowered(lambda_lifted(module), TARGET, disabled=LOWERING)
    built = tvm.relax.build(plain, tvm.target.Target(TARGET), relax_pipeline=None)
    machine = tvm.relax.VirtualMachine(built, tvm.cpu(), memory_cfg="naive")
    return lambda inputs: executed(module, machine, tvm.cpu(), inputs)


def executed(
    module: Any, machine: Any, device: Any, inputs: Mapping[str, Array], must_fail: bool = False
) -> list[Array]:
    """Run `main` and return its arrays. With `must_fail`, a check of the program's own has to raise an error."""
    main, given = module["main"], iter(inputs.values())
    arguments = [to_argument(type_of(parameter), given, device) for parameter in main.params]
    try:
        result = machine["main"](*arguments)
    except Exception:
        if must_fail:
            return []
        raise
    if must_fail:
        raise WrongAnswer("a cast that must fail is passed")
    return to_arrays(result_type(main), result)


def executor(module: Any, machine: Any, device: Any) -> Any:
    """Return the function with which `run_in_turn` runs `main`."""
    main = module["main"]

    def execute(inputs: dict[str, Array]) -> Any:
        given = iter(inputs.values())
        arguments = [to_argument(type_of(parameter), given, device) for parameter in main.params]
        result = machine["main"](*arguments)
        for name, after in zip(list(inputs), to_arrays(None, arguments), strict=False):
            # A number or a shape is passed by value, and comes back in another dtype.
            if after.dtype == inputs[name].dtype:
                inputs[name] = after.reshape(inputs[name].shape)
        return lambda: to_arrays(result_type(main), result)

    return execute


def to_argument(type: Any, given: Iterator[Array], device: Any) -> Any:
    """Make a value of this type from the next of the arrays, or for a tuple from the next few."""
    import tvm
    import tvm_ffi

    if kind_of(type) == "Tuple":
        return tuple(to_argument(field, given, device) for field in type.fields)
    array = next(given)
    if kind_of(type) == "Shape":
        return tvm_ffi.Shape(array.tolist())
    if kind_of(type) == "Prim":
        return array.item()
    return tvm.runtime.tensor(np.array(array, order="C"), device)


def to_arrays(type: Any, result: Any) -> list[Array]:
    """Return the tensors, shapes and numbers of a result as arrays, however they are nested."""
    import tvm_ffi

    if hasattr(result, "numpy"):
        return [result.numpy()]
    if isinstance(result, (tvm_ffi.Shape, bool, int, float)):
        if kind_of(type) == "Prim":
            return [np.array(result, str(type.dtype))]
        return [np.array(result, "float64" if isinstance(result, float) else "int64")]
    if not isinstance(result, (tvm_ffi.Array, list, tuple)):
        return []
    is_typed = kind_of(type) == "Tuple" and len(type.fields) == len(result)
    fields = type.fields if is_typed else [None] * len(result)
    return [y for field, part in zip(fields, result, strict=True) for y in to_arrays(field, part)]
