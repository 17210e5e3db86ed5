"""Judges what a pass of the user's makes of one case."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from ..core import registry
from ..core.case import Array, Case, copy_for_test, format_of
from ..core.context import RunContext, current_context
from ..core.errors import InvalidProgram, OtherOutputs, Unevaluable, Unsupported, UsageError, choose
from ..core.format.contract import HALF_PRECISION, Promise
from ..core.format.fallback import falling_back_on
from ..core.messages import clip, first_line, normalise
from ..core.outcome import Failed, Failure, FailureSite, Tolerance, Verdict
from . import transforms
from .compiler import Compiler
from .outputs import compare

#: By format, the compiler that runs a result which the reference cannot, such as one with vendor operators.
_RUNTIMES = {"onnx": "onnxruntime", "relax": "tvm", "tir": "tvm"}
_CANNOT_RUN = "the result cannot be run"


class PassCheck:
    """The checks of `check_pass`, for one case and any version of one pass."""

    def __init__(
        self, case: Case, name: str, contract: str | None, tolerance: Tolerance, has_base: bool
    ) -> None:
        self._case = case
        self._format = format_of(case)
        self._name = name
        self._tolerance = tolerance
        self._site = FailureSite(has_base=has_base)
        self._promise = (
            Promise(choose("contract", contract, list(Promise))) if contract else _usual_promise(case, name)
        )

    def run(self, transform: Callable[[Any], Any]) -> None:
        __tracebackhide__ = True
        self._require_sound_case()
        program = copy_for_test(self._case).program
        current_context().packages.add(str(getattr(transform, "__module__", "")).partition(".")[0])
        result = _call_user(transform, program)
        program = program if result is None else result
        try:
            self._format.validate(program)
        except InvalidProgram as error:
            self._count(changed=True)
            raise self._broken("the result is not a valid program", error) from error
        changed = transforms.changed(self._case, program)
        self._count(changed=False)
        try:
            judged = self._judge(program)
        except Failed:
            self._count(changed)
            raise
        if judged:
            self._count(changed)

    def _require_sound_case(self) -> None:
        """A case that cannot be judged without the pass says nothing about the pass."""
        case = self._case
        if trap := self._format.undefined(case).trap:
            raise Unevaluable(trap)
        try:
            self._format.validate(case.program)
        except InvalidProgram as error:
            if not case.expected:
                raise Unevaluable("the program must be refused, so it has no meaning to keep") from error
            raise UsageError(f"the case is not a valid program even before the pass: {error}") from error

    def _count(self, changed: bool | None) -> None:
        seen = current_context().observations.own_passes
        if self._case.format in _RUNTIMES:
            seen[self._name] = seen.get(self._name, False) or bool(changed)

    def _broken(self, problem: str, error: Exception) -> Failed:
        key = f"{problem}: {normalise(first_line(error), self._format.names(self._case))}"
        return Failed(Failure(Verdict.CRASH, self._site, problem, key, clip(str(error)), (self._name,)))

    def _judge(self, program: Any) -> bool:
        """Raise `Failed` unless a valid result keeps the promise. Returns False if that could not be checked."""
        __tracebackhide__ = True
        case = self._case
        if self._promise in (Promise.CRASH_ONLY, Promise.CHANGES_SIGNATURE) or not case.expected:
            return True
        try:
            after = self._format.rebind(case, program)
        except UsageError as error:
            raise self._broken("the result takes other inputs", error) from error
        except OtherOutputs as error:
            raise self._broken("the result gives other outputs", error) from error
        except InvalidProgram as error:
            raise self._broken(_CANNOT_RUN, error) from error
        try:
            self._require_defined(after)
            outputs = after.expected
        except Unevaluable as error:
            if self._promise is Promise.NEEDS_FOLLOW_UP:
                return False
            outputs = self._on_runtime(after, error)
        coarseness = HALF_PRECISION if self._promise is Promise.APPROXIMATE else 1.0
        compare(case, outputs, self._site, self._tolerance, (self._name,), coarseness=coarseness)
        return True

    def _require_defined(self, after: Case) -> None:
        """A result that may trap is wrong, even if the reference happens to give the right values for it."""
        # The other formats find this out when they run the result.
        if after.format != "onnx" or any(self._format.undefined(self._case).outputs):
            return
        if trap := self._format.undefined(after).trap:
            raise self._broken("the result has undefined behaviour", Unevaluable(trap))

    def _on_runtime(self, after: Case, problem: Unevaluable) -> list[Array]:
        """The outputs of a result that the reference cannot run."""
        runtime = _runtime(after.format)
        if runtime is None:
            raise self._broken(_CANNOT_RUN, problem) from problem
        with RunContext().active():
            trusted = self._gets_the_case_right(runtime)
            if not trusted and after.format != "onnx":
                raise Unevaluable(f"{runtime.name} fails on the case even before the pass")
            try:
                if trusted:
                    return runtime._baseline(after)
                # The runtime has a gap or a bug of its own here, so it gets as few nodes as can be.
                with falling_back_on(runtime._stand_in):
                    return after.expected
            except (Failed, Unsupported, Unevaluable) as error:
                raise self._broken(_CANNOT_RUN, error) from error

    def _gets_the_case_right(self, runtime: Compiler) -> bool:
        try:
            compare(self._case, runtime._baseline(self._case), FailureSite(), self._tolerance)
        except (Failed, Unsupported):
            return False
        return True


def _usual_promise(case: Case, name: str) -> Promise:
    if case.format != "relax":
        return Promise.KEEPS_VALUES
    from ..programs.relax import contracts, lifting

    terms = contracts.contract(name)
    return terms.promise if terms.applies(lifting.program_of(case)) else Promise.CRASH_ONLY


def _call_user(transform: Callable[[Any], Any], program: Any) -> Any:
    """An error below a function of this name is the user's, and any other in our code is ours."""
    __tracebackhide__ = True
    return transform(program)


@cache
def _runtime(format: str) -> Compiler | None:
    """Raises `UsageError` if the format has a runtime that is not installed, since the result would go unjudged."""
    if format not in _RUNTIMES:
        return None
    try:
        return Compiler(registry.require(registry.load_backend(_RUNTIMES[format])))
    except UsageError as error:
        raise UsageError(f"the reference cannot run the result of the pass, and {error}") from error
