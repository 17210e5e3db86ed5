"""Triton. It compiles for NVIDIA's and AMD's GPUs without one, and a model of a GPU runs the result on the CPU."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from importlib import util
from traceback import FrameSummary

from msgspec.structs import replace

from ...core.backend import Code
from ...core.case import Array, Case, definition
from ...core.context import EXPORT, PastFocus, RunContext
from ...core.errors import HarnessError, NotRun, Unsupported
from ...core.format import load_format
from ...core.messages import headline
from ...core.outcome import Tolerance
from ...core.pipeline import Pipeline
from ...core.source import runner_source
from ...oracles.numerics import close
from ...programs.triton.targets import TARGETS
from ..driven import DrivenBackend
from . import driver, passes

MODEL, GPU = "model", "gpu"
#: The front end wraps whatever goes wrong in it. These causes are no diagnostics, but slips of its own.
_SLIP = re.compile(r"\n(AttributeError|IndexError|KeyError|UnboundLocalError)\(|\nAssertionError\(\)")
_REFUSAL = re.compile(
    r"(CompilationError|CompileTimeAssertionFailure|UnsupportedLanguageConstruct|OutOfResources):"
)
#: A diagnostic of a pass states a limit. A failed assertion does not, nor does the verifier, which quotes an operation.
_STATED_LIMIT = re.compile(
    r"PassFailed: [\w-]+: (?!Assertion|LLVM ERROR|UNREACHABLE|failed to legalize|'[\w.]+' op)"
    r".*(not support|[Uu]nsupported|only support|requires)"
    r"|ValueError: num_ctas"
)
_TOOL_ERROR = re.compile(r"ptxas (?:.*; )?(?:error|fatal) *: (.*)")


def _runner(pipeline: Pipeline) -> Callable[..., list[Array]]:
    from . import running

    return running.run_on_gpu if pipeline.name == GPU else running.run_in_model


class Triton(DrivenBackend):
    """The backend of Triton. The pipeline `gpu` is there only beside a GPU."""

    name = "triton"
    module = "triton"
    requirement = "pytest-aifuzz[triton]"
    formats = ("triton",)
    driver = driver
    broad_passes = frozenset(passes.BROAD)
    timeout = 60.0
    thin_python = True
    _has_baseline = False

    def installed(self) -> bool:
        return self._python is not None or all(map(util.find_spec, ("triton", "llvmlite")))

    def prepare(self, format: str) -> None:
        if self._python is None:
            import llvmlite.binding  # noqa: F401
            from triton.runtime.cache import triton_key

            from . import running  # noqa: F401

            triton_key()  # It hashes the whole installation, which each child would do again.

    def self_test(self) -> None:
        """Check that the model agrees with the reference on a small kernel, for each target."""
        trivial = load_format("triton").trivial()
        for target in TARGETS:
            program = replace(definition(trivial), launch=replace(definition(trivial).launch, target=target))
            (output,) = self.run(
                Case(program, trivial.inputs, format="triton"), Pipeline(MODEL), RunContext()
            )
            if not close(trivial.expected[0], output, Tolerance()):
                raise HarnessError(f"the model of {target} gets even a trivial kernel wrong")

    @cached_property
    def _has_gpu(self) -> bool:
        return bool(self.inquire("has_gpu"))

    def pipelines(self, case: Case) -> Sequence[Pipeline]:
        return [Pipeline(GPU), Pipeline(MODEL)] if self._has_gpu else [Pipeline(MODEL)]

    def passes(self, pipeline: Pipeline) -> Sequence[str]:
        return passes.OPTIONAL

    def watched_passes(self, format: str) -> Sequence[str]:
        return passes.WATCHED

    def run(self, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array]:
        focus = trace.run_options.focus
        try:
            return self._run(case, pipeline, trace)
        except Exception:
            # If a kernel cannot be run without some passes, that does not show that they have made it wrong.
            if pipeline.disabled and focus and focus.phase == "run" and trace.site.phase != "run":
                return self._run(case, replace(pipeline, disabled=()), trace)
            raise

    def _run(self, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array]:
        def enter(phase: str) -> None:
            if phase == "translate":
                if trace.last_phase == "compile":
                    raise PastFocus
                # What goes wrong while llvmlite builds the model's code is not Triton's fault.
                phase = EXPORT
            trace.phase(phase)

        trace.phase(EXPORT)
        _ = case.expected  # A kernel that leaves its buffers must never be run.
        text, fired = definition(case).text, list[str]()
        try:
            if self._python is None:
                return _runner(pipeline)(text, case.inputs, pipeline.disabled, fired, enter)
            source = f"model = {text!r}\n{self._script(pipeline, is_watched=True)}"
            outputs, fired = self._call("run_script", source, case.inputs, trace=trace)
            return list(outputs)
        except Exception as error:
            trace.observations.needs_new_process |= pipeline.name == GPU
            if type(error).__name__ == "NotModelled":
                trace.phase(EXPORT)
                raise NotRun(f"the model of the GPU lacks {error}") from None
            # The pipelines are for different GPUs, so one may rightly decline what the other has taken.
            if self.is_unsupported(trace.site.phase, f"{type(error).__name__}: {error}"):
                raise Unsupported(headline(error, self.summarise(str(error)))) from error
            raise
        finally:
            trace.fired(fired)

    def script(self, pipeline: Pipeline) -> str:
        return self._script(pipeline, is_watched=False)

    def _script(self, pipeline: Pipeline, is_watched: bool) -> str:
        """Return a script. One that `is_watched` tells the fuzzer of its phases, and also returns the passes that fire."""
        function = _runner(pipeline)
        enter = (
            f"lambda name: phase({EXPORT!r} if name == 'translate' else name)"
            if is_watched
            else "lambda name: None"
        )
        call = f"{function.__name__}(model, inputs, {list(pipeline.disabled)!r}, fired, {enter})"
        return runner_source([function], ["fired = []", f"return {call}{', fired' if is_watched else ''}"])

    def is_unsupported(self, phase: str, message: str) -> bool:
        return bool(_STATED_LIMIT.match(message) or (_REFUSAL.match(message) and not _SLIP.search(message)))

    def summarise(self, message: str) -> str:
        if error := _TOOL_ERROR.search(message):
            return f"ptxas: {error[1]}"
        # The front end quotes the kernel before it gives the cause.
        return (
            message.strip().rpartition("\n")[2] if message.startswith("at ") else super().summarise(message)
        )

    def telling_frames(self, frames: list[FrameSummary]) -> list[FrameSummary]:
        """Return no frames. The same pass is called from another line for each vendor, and messages name their pass."""
        return []

    def code(self) -> Code:
        """Return no library. While a pass runs, MLIR takes the signal of a native probe for a crash."""
        return Code(("triton",), ())
