"""What the optimisers have in common: each rewrites a model, and the reference runs the result."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from msgspec.structs import replace

from ...core.case import Array, Case, definition, known_outputs
from ...core.context import RunContext
from ...core.errors import InvalidProgram, Refused, TooLarge, Unevaluable, Unsupported
from ...core.format import format_of, load_format
from ...core.format.fallback import falling_back_on
from ...core.outcome import Failed, FailureSite, PassDetails, Tolerance
from ...core.pipeline import Pipeline
from ...core.source import runner_source
from ...oracles.outputs import compare
from ...oracles.passes.results import PassResults
from ...oracles.passes.watching import note_firing, note_output, watching
from ..driven import DrivenBackend, trivial_onnx
from .firing import changing_passes

if TYPE_CHECKING:
    from onnx import ModelProto

#: Finding the native passes that fire takes a dozen runs, which is worth it only for small models.
_MAX_PROBED_BYTES = 2**20


class Optimiser(DrivenBackend):
    """A tool that makes an ONNX model of an ONNX model. Its result is judged as `check_pass` judges one."""

    _rewrites = True
    #: The library that computes the constants which it folds.
    folds_with: ClassVar[str] = ""
    #: It documents that an input with a default becomes that constant.
    freezes_defaults: ClassVar[bool] = False
    #: Passes that tidy up after others. Leaving one out often changes how another's bug shows.
    tidying_passes: ClassVar[Sequence[str]] = ()

    def optimise(self, case: Case, pipeline: Pipeline, trace: RunContext) -> ModelProto:
        """Return the optimised model, which may be invalid, and tell `trace` of the passes that fired."""
        format = format_of(case)
        program = format.encode(definition(case))
        if trace.run_options.describe_pass:
            trace.observations.pass_details = PassDetails()
        with watching(trace, format, self.name):
            optimised = self._call("run", program, pipeline.disabled, trace=trace)
        result: ModelProto = format.decode(optimised)
        note_output(trace, format, case.program, result)
        if not trace.run_options.focus and len(program) < _MAX_PROBED_BYTES:
            trace.fired(self._probe(program, pipeline.disabled))
        note_firing(trace, format, case.program, result)
        return result

    def _probe(self, program: bytes, disabled: Sequence[str]) -> Sequence[str]:
        """Return the passes that fire on a model, if the driver cannot report them as it runs."""
        return ()

    def run(self, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array]:
        # This is no runtime, so it cannot stand in for the reference.
        with falling_back_on(None):
            # If the reference passes a limit on the case itself, that is no fault of the optimiser.
            with trace.at(replace(trace.site, compiler="")):
                self._require_sound_case(case)
            trace.phase("compile")
            try:
                outputs = self._outputs_of(self.optimise(case, pipeline, trace), case, trace)
            except (Unsupported, Unevaluable):
                raise
            except Exception:
                self._require_sound_helpers(case, trace.run_options.tolerance)
                raise
            if not _are_right(case, outputs, trace.run_options.tolerance):
                self._require_sound_helpers(case, trace.run_options.tolerance)
            return outputs

    def _outputs_of(self, result: ModelProto, case: Case, trace: RunContext) -> list[Array]:
        """Check a result and return its outputs. Raises `Failed` if it is broken."""
        trace.phase("run")
        results = PassResults(case, trace.site, trace.run_options.tolerance)
        try:
            results.validate(result)
            after = results.bind(result)
            _require_evaluable(case)
            return results.outputs(after)
        except Failed as failed:
            # A check on the result fails in the same words for many bugs, and in other words once a pass that
            # renames nodes is left out. So only the blame and the shrunk model can tell which bug it is.
            raise Failed(replace(failed.failure, key="")) from failed.__cause__

    def _require_sound_case(self, case: Case) -> None:
        """Raise unless the optimiser must keep the meaning of this case."""
        format = format_of(case)
        try:
            format.validate(case.program)
        except InvalidProgram as error:
            raise Unevaluable(f"the model is not valid even before it is optimised: {error}") from error
        try:
            trap = format.undefined(case).trap
        except (Refused, TooLarge):
            raise
        except Unevaluable:  # The reference lacks an operator. A crash or an invalid result still counts.
            trap = ""
        if trap:
            raise Unevaluable(trap)
        if self.freezes_defaults and any(x.name in case.inputs for x in case.program.graph.initializer):
            raise Unsupported(f"{self.name} makes a constant of an input that has a default")

    def _require_sound_helpers(self, case: Case, tolerance: Tolerance) -> None:
        """Raise `Unevaluable` if a failure may be due to a library that the optimiser calls, or to our reference."""
        format = format_of(case)
        for program, inputs, outputs in self._call("folds"):
            piece = Case(format.decode(program), inputs)
            if not _are_right(piece, outputs, tolerance):
                operators = ", ".join(sorted(set(format.ops(piece))))
                raise Unevaluable(f"{self.folds_with}, which folds constants for it, is wrong on {operators}")
        if problem := _fault_of_inference(case):
            raise Unevaluable(f"onnx's own shape inference is wrong on this model: {problem}")
        if known_outputs(case):
            try:
                own = format.evaluate(case)
            except Unevaluable:  # Then a runtime has run the result, after getting the case itself right.
                return
            if not _are_right(case, own, tolerance):
                raise Unevaluable(
                    "the reference does not give the recorded outputs, so it cannot run the result"
                )

    def _run_apart(self, timeout: float) -> bool:
        """Return False. Results run on our reference and in this process, so they are no opinion of its own."""
        super()._run_apart(timeout)
        return False

    @cached_property
    def _running_order(self) -> list[str]:
        return list(self._call("passes", trivial_onnx()))

    def passes(self, pipeline: Pipeline) -> Sequence[str]:
        """Return the passes, with those that tidy up in front, where they are suspected last."""
        return sorted(self._running_order, key=lambda name: name not in self.tidying_passes)

    def watched_passes(self, format: str) -> Sequence[str]:
        return self._running_order

    def script(self, pipeline: Pipeline) -> str:
        from .standalone import run_optimised

        return runner_source(
            [self.driver.optimise, run_optimised], ["return run_optimised(optimise, model, inputs)"]
        )


class NativeOptimiser(Optimiser):
    """An optimiser whose passes cannot be watched. Its driver has `result_without(program, disabled)`."""

    thin_python = True

    def _probe(self, program: bytes, disabled: Sequence[str]) -> Sequence[str]:
        def graph_without(left_out: Sequence[str]) -> bytes | None:
            # Both sides of a comparison have been through the optimiser's reader and writer, so only a pass can
            # make their bytes differ.
            with suppress(Exception):
                result = self._call("result_without", program, [*disabled, *left_out])
                return bytes(load_format("onnx").decode(result).graph.SerializeToString())
            return None

        idle = {*disabled, *self._idle_passes(program, disabled)}
        return changing_passes([name for name in self._running_order if name not in idle], graph_without)

    def _idle_passes(self, program: bytes, disabled: Sequence[str]) -> Sequence[str]:
        """Return passes that are known not to fire on a model, and so need no probing."""
        return ()


def _require_evaluable(case: Case) -> None:
    """Raise `Unsupported` if there are no outputs to compare the result's with."""
    try:
        case.expected  # noqa: B018
    except Unevaluable as error:
        raise Unsupported(f"results run on the reference, which cannot run this model: {error}") from error


def _fault_of_inference(case: Case) -> str:
    """Say which shape that onnx infers for a model is wrong, or return "". The optimisers rely on those."""
    import onnx

    format = format_of(case)
    model = format.copy(case.program)
    del model.graph.value_info[:]
    for output in model.graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    with suppress(Unevaluable):
        return format.undefined(Case(onnx.shape_inference.infer_shapes(model), case.inputs)).trap
    return ""


def _are_right(case: Case, outputs: Sequence[Array], tolerance: Tolerance) -> bool:
    """Say whether the reference has no objection to these outputs."""
    try:
        with suppress(Unevaluable), (apart := RunContext()).active():
            compare(case, outputs, FailureSite(), tolerance, apart)
    except Failed:
        return False
    return True
