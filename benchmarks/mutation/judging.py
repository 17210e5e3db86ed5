"""Has the bodies of the tests, and the rule for a kill, which are the same for every source of cases."""

import copy
import warnings
from collections.abc import Callable

import numpy as np
import onnx
from hypothesis import assume

import aifuzz
from pytest_aifuzz.compilers.tvm import driver
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.core.errors import HarnessError, Unevaluable, UsageError
from pytest_aifuzz.programs.relax import reader

#: These say that a case cannot be judged.
NO_VERDICT = (Unevaluable, aifuzz.Unsupported, UsageError, HarnessError)


def imported(case: aifuzz.Case, from_onnx: Callable):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return from_onnx(copy.deepcopy(case.program))


def arguments(case: aifuzz.Case, module) -> dict[str, np.ndarray]:
    """Return the inputs of an ONNX case under the names that the imported module has for them."""
    arrays = [case.inputs[info.name] for info in case.program.graph.input if info.name in case.inputs]
    # The interpreter has its own names for parameters such as `input`, which TVMScript could not spell.
    try:
        names = list(reader.read(module).main.parameters)
    except Unevaluable:
        names = [str(each.name) for each in module["main"].params]
    return dict(zip(names, arrays, strict=True))


def check_import(case: aifuzz.Case, from_onnx: Callable) -> None:
    """Assert that the imported module gives the model's outputs. It is built only if it cannot be interpreted."""
    module = imported(case, from_onnx)
    try:
        outputs = aifuzz.relax.interpret(module, arguments(case, module))
    except Unevaluable:
        outputs = build_and_run(case, module)
    aifuzz.check_outputs(case, outputs)


def build_and_run(case: aifuzz.Case, module) -> list:
    """Return the outputs of the built module. An error straight from our driver would count as the fuzzer's."""
    try:
        lowered = driver.optimise(driver.for_inference(module, case.program), "llvm", (), fuse=False)
        return driver.execute_onnx(case.program, *driver.virtual_machine(lowered, "llvm"), case.inputs)
    except NO_VERDICT:
        raise
    except Exception as error:
        raise AssertionError(f"the imported module cannot be built and run: {error}") from error


def verdict(check: Callable, case: aifuzz.Case, version: Callable) -> str:
    """Return "right", "wrong" or "unjudged". The run in progress learns nothing of this check."""
    with RunContext().active():
        try:
            check(case, version)
        except NO_VERDICT:
            return "unjudged"
        except Exception:
            return "wrong"
    return "right"


def check_for(family: str) -> Callable:
    return check_import if family == "importer" else aifuzz.check_pass


def gate_pass(case: aifuzz.Case, mutated: Callable, original: Callable) -> None:
    """Check the mutated pass, and reject a failing case that the original does not get right either."""
    try:
        aifuzz.check_pass(case, mutated, base=original)
    except NO_VERDICT:
        raise
    except Exception:
        assume(verdict(aifuzz.check_pass, case, original) == "right")
        raise


def gate_import(case: aifuzz.Case, mutated: Callable, original: Callable) -> None:
    """Check the mutated importer wherever its module is not the original's, if the original is right."""
    if not agree(lambda version: imported(case, version), mutated, original):
        assume(verdict(check_import, case, original) == "right")
        check_import(case, mutated)


def agree(apply: Callable, mutated: Callable, original: Callable) -> bool:
    """Say whether both versions give one program, or both raise. Such a case cannot kill."""
    results = []
    for version in (mutated, original):
        try:
            results.append(apply(version))
        except Exception:
            results.append(None)
    if any(result is None or isinstance(result, onnx.ModelProto) for result in results):
        return results[0] is results[1] or (results[0] is not None and results[0] == results[1])
    import tvm_ffi

    return tvm_ffi.structural_equal(*results)
