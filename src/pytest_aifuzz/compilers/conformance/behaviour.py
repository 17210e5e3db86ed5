"""The rules for what a backend's methods do, tried on a few tiny programs."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from msgspec.structs import replace

from ...core.arrays import pack
from ...core.backend import Backend, Setup
from ...core.case import Array, Case, copy_for_test, definition
from ...core.context import EXPORT, PHASES, PastFocus, RunContext
from ...core.errors import ExportFailed, Unsupported, UsageError
from ...core.format import format_of, load_format
from ...core.installation.formats import require_format
from ...core.installation.telemetry import switch_off_telemetry
from ...core.messages import headline
from ...core.outcome import Failed, FailureSite, Tolerance
from ...core.pipeline import Pipeline
from ...oracles import exports
from ...oracles.outputs import compare

_HEADER = '<ir_version: 7, opset_import: ["": 13{}]> '
#: Neither its inputs nor its outputs are in the order of their names or of its nodes. Most optimisers find work in it.
_TWO_OUTPUTS = """main (float[2, 3] y, float[3] x) => (float[2, 3] b, float[3] a)
{a = Abs(x) same = Identity(y) again = Abs(x) difference = Sub(same, again) b = Add(difference, y)}"""
_UNKNOWN = "main (float[2] x) => (float[2] y) {y = com.example.NoSuchOperator(x)}"
_INTERNAL_ERRORS = ("IndexError: list index out of range", "RuntimeError: Check failed: node != nullptr")


class _RuleBroken(Exception):
    """A backend breaks a rule. The text is the problem, and what depends on that rule is not tried."""


def _call(backend: Backend, method: str, *arguments: Any) -> Any:
    """Call a method of the backend that must not fail."""
    try:
        return getattr(backend, method)(*arguments)
    except Exception as error:
        raise _RuleBroken(f"{method}() must not fail, but raised {headline(error)}") from error


def _names(backend: Backend, method: str, *arguments: Any) -> tuple[str, ...]:
    """Call a method of the backend that must return a list of names."""
    names = _call(backend, method, *arguments)
    if isinstance(names, str) or not isinstance(names, Sequence) or not all(type(x) is str for x in names):
        raise _RuleBroken(f"{method}() must return a list of names, but gave {names!r:.200}")
    return tuple(names)


def problems(kind: type[Backend], options: dict[str, str]) -> list[str]:
    """Return the rules that a backend breaks, each once."""
    found: list[str] = []

    @contextmanager
    def noting() -> Iterator[None]:
        try:
            yield
        except _RuleBroken as broken:
            found.append(str(broken))

    with noting(), closing(_started(kind, options)) as backend:
        for rule in (_check_versions, _check_messages):
            with noting():
                rule(backend)
        for format in backend.formats:
            with noting():
                for index, case in enumerate(_cases(backend, format)):
                    for pipeline in _pipelines(backend, case):
                        with noting(), suppress(Unsupported, ExportFailed):
                            _Trial(backend, case, pipeline, trivial=index == 0).conduct()
        if "onnx" in backend.formats and not found:
            _check_declining(backend)
    return list(dict.fromkeys(found))


def _started(kind: type[Backend], options: dict[str, str]) -> Backend:
    """Return an instance that has been loaded and started."""
    switch_off_telemetry()
    try:
        backend = kind(Setup(options=options))
    except UsageError:
        raise
    except Exception as error:
        raise _RuleBroken(
            f"__init__ must take one argument and pass it to super().__init__, but raised {headline(error)}"
        ) from error
    if not hasattr(backend, "_setup"):
        raise _RuleBroken("__init__ must pass its argument to super().__init__")
    if not _call(backend, "installed"):
        raise _RuleBroken(
            f"{backend.module} is not installed; install {backend.requirement}, or correct `module`"
        )
    _call(backend, "load")
    _call(backend, "start")
    return backend


def _check_versions(backend: Backend) -> None:
    versions = _call(backend, "versions")
    if not (isinstance(versions, dict) and versions and all(type(x) is str for x in versions.values())):
        raise _RuleBroken(f"versions() must map packages to plain strings, but gave {versions!r:.200}")


def _check_messages(backend: Backend) -> None:
    """Check that internal errors are not taken for limits, and that a summary is one line."""
    for message in _INTERNAL_ERRORS:
        if any(_call(backend, "is_unsupported", phase, message) for phase in PHASES):
            raise _RuleBroken(
                f"is_unsupported() accepts {message!r}, which hides bugs; match only stated limits"
            )
    for message in ("", "an error\nand its context"):
        line = _call(backend, "summarise", message)
        if not isinstance(line, str) or "\n" in line:
            raise _RuleBroken(f"summarise() must return one line, but gave {line!r:.200}")


def _cases(backend: Backend, format: str) -> list[Case]:
    """Return the cases to try, the trivial one first.

    There are none for a format whose library is missing, or that reaches the backend as ONNX like the others.
    """
    try:
        require_format(format)
    except UsageError:
        return []
    if format in backend.through_onnx and "onnx" in backend.formats:
        return []
    _call(backend, "prepare", format)
    case = load_format(format).trivial()
    if format != "onnx":
        if format in backend.through_onnx:
            case = exports.exported_case(case, backend.name, RunContext())
        return [case]
    inputs = {"y": np.arange(6, dtype="float32").reshape(2, 3), "x": np.array([-7, 11, -13], "float32")}
    return [
        case,
        Case(onnx.parser.parse_model(_HEADER.format("") + _TWO_OUTPUTS), inputs, origin="a small graph"),
    ]


def _pipelines(backend: Backend, case: Case) -> list[Pipeline]:
    """Return all pipelines for a case, after checking that a finding could be stored and replayed with them."""

    def listed(method: str) -> list[Pipeline]:
        given = _call(backend, method, case)
        if not (isinstance(given, Sequence) and all(isinstance(each, Pipeline) for each in given)):
            raise _RuleBroken(f"{method}() must return a list of aifuzz.Pipeline, but gave {given!r:.200}")
        return list(given)

    usual = listed("pipelines")
    if not usual:
        raise _RuleBroken("pipelines() must return at least one pipeline")
    pipelines = usual if usual[0].export else [*usual, *listed("further_pipelines")]
    if len({pipeline.name for pipeline in pipelines}) < len(pipelines):
        raise _RuleBroken("give each pipeline a name of its own, since a finding is replayed by that")
    for pipeline in pipelines:
        try:
            json.dumps(pipeline.options)
        except (TypeError, ValueError) as error:
            raise _RuleBroken(
                f"the options of the pipeline {pipeline.name!r} must be JSON values: {error}"
            ) from error
        if pipeline.disabled:
            raise _RuleBroken(
                f"leave `disabled` of the pipeline {pipeline.name!r} to the fuzzer, which overwrites it"
            )
    if listed("pipelines") != usual:
        raise _RuleBroken("pipelines() must give the same for the same case, or findings cannot be replayed")
    return pipelines


def _check_declining(backend: Backend) -> None:
    """Check that an operator which nobody knows is declined, and is no finding."""
    model = onnx.parser.parse_model(_HEADER.format(', "com.example": 1') + _UNKNOWN)
    case, trace = Case(model, {"x": np.ones(2, "float32")}), RunContext()
    pipeline = _call(backend, "pipelines", case)[0]
    trace.site = FailureSite(backend.name, pipeline, PHASES[0])
    try:
        with suppress(Unsupported), trace.active():
            backend.run(case, pipeline, trace)
    except Exception as error:
        phase = trace.site.phase
        if not _call(backend, "is_unsupported", phase, f"{type(error).__name__}: {error}"):
            raise _RuleBroken(
                "an unknown operator would be a finding; raise aifuzz.Unsupported, or let is_unsupported() "
                f"accept {headline(error)!r} in the phase {phase}"
            ) from error


def _state(case: Case) -> object:
    """Return a snapshot of a case, to see whether a run changes it."""
    return format_of(case).encode(definition(case)), {name: pack(x) for name, x in case.inputs.items()}


class _Trial:
    """Tries one pipeline on one case."""

    def __init__(self, backend: Backend, case: Case, pipeline: Pipeline, trivial: bool) -> None:
        self._trivial = trivial
        self._backend = backend
        self._case = case
        self._pipeline = pipeline
        self._on = f"on {case.origin} in the pipeline {pipeline.name!r}"

    def conduct(self) -> None:
        """Raise `_RuleBroken` for the first rule that `run`, `passes` or `script` breaks."""
        backend, case, phases = self._backend, copy_for_test(self._case), list[str]()
        outputs, fired = self._run(case, on_move=lambda place: phases.append(place.phase))
        self._check_outputs("run()", outputs)
        if _state(case) != _state(self._case):
            raise _RuleBroken(
                "run() changes case.program or case.inputs, which later pipelines get; work on a copy"
            )
        self._check_phases([phase for phase in phases if phase != EXPORT])
        self._check_ownership(outputs)
        if unlisted := set(fired) - set(_names(backend, "watched_passes", case.format)):
            raise _RuleBroken(
                f"add {', '.join(sorted(unlisted))} to watched_passes(), since run() reports that"
            )
        if passes := _names(backend, "passes", self._pipeline):
            outputs, fired = self._run(copy_for_test(self._case), disabled=passes)
            if ignored := set(fired) & set(passes):
                raise _RuleBroken(
                    f"run() must leave out pipeline.disabled, but fired {', '.join(sorted(ignored))}"
                )
            self._check_outputs("run() with all passes disabled", outputs)
        if case.format == "onnx":
            self._check_script()

    def _run(
        self,
        case: Case,
        disabled: tuple[str, ...] = (),
        last_phase: str = PHASES[-1],
        on_move: Callable[[FailureSite], None] | None = None,
    ) -> tuple[list[Array], list[str]]:
        """Run a case, and return the outputs and the passes that fired."""
        backend, trace = self._backend, RunContext(on_move=on_move)
        trace.site, trace.last_phase = FailureSite(backend.name, self._pipeline, PHASES[0]), last_phase
        try:
            with trace.active():
                outputs = backend.run(case, replace(self._pipeline, disabled=disabled), trace)
        except Exception as error:
            declined = isinstance(error, Unsupported | ExportFailed) or _call(
                backend, "is_unsupported", trace.site.phase, f"{type(error).__name__}: {error}"
            )
            if not declined:
                raise _RuleBroken(f"run() fails {self._on}: {headline(error)}") from error
            # Of several routes, one may be closed.
            if self._trivial and not self._pipeline.export:
                raise _RuleBroken(
                    f"run() must not decline {case.origin}, which `aifuzz doctor` uses"
                ) from error
            raise Unsupported from error
        return outputs, trace.observations.fired.get(backend.name, [])

    def _check_outputs(self, who: str, outputs: Any) -> None:
        """Check that the outputs are arrays, and are the right ones."""
        if not (isinstance(outputs, list) and all(isinstance(y, np.ndarray | np.generic) for y in outputs)):
            raise _RuleBroken(f"{who} must return a list of NumPy arrays, but gave {outputs!r:.200}")
        try:
            with (context := RunContext()).active():
                compare(
                    self._case,
                    outputs,
                    FailureSite(self._backend.name, self._pipeline, "run"),
                    Tolerance(),
                    context,
                )
        except Failed as failed:
            raise _RuleBroken(
                f"{who} must return the program's outputs in its order, but gave {failed.failure.message} {self._on}"
            ) from failed

    def _check_phases(self, phases: list[str]) -> None:
        """Check that a run reports its phases, and can be stopped between them."""
        if unknown := [phase for phase in phases if phase not in PHASES]:
            raise _RuleBroken(f"trace.phase takes {', '.join(PHASES)}, and not {unknown[0]!r}")
        if self._pipeline.export or not self._pipeline.runs:
            return
        if phases[-1:] != ["run"]:
            raise _RuleBroken(
                'call trace.phase("compile") after the import and then trace.phase("run"), or no pass is ever blamed'
            )
        with suppress(PastFocus):
            self._run(copy_for_test(self._case), last_phase=PHASES[0])
            raise _RuleBroken(
                "run() catches the BaseException with which trace.phase stops it; catch only Exception"
            )

    def _check_ownership(self, outputs: list[Array]) -> None:
        """Check that a later run leaves these outputs as they are."""
        if self._case.format != "onnx":
            return
        before, other = deepcopy(outputs), copy_for_test(self._case)
        other.inputs = {name: x + 1 for name, x in other.inputs.items()}
        self._run(other)
        if [*map(pack, before)] != [*map(pack, outputs)]:
            raise _RuleBroken("run() returns arrays that the next run overwrites; return copies")

    def _check_script(self) -> None:
        """Check that the script, if there is one, stands alone and computes the outputs."""
        if (source := _call(self._backend, "script", self._pipeline)) is None:
            return
        names: dict[str, Any] = {}
        case = copy_for_test(self._case)
        try:
            if re.search(r"(?m)^\s*(import|from)\s+(pytest_)?aifuzz\b", source):
                raise ImportError("it imports aifuzz")
            # As in repro.py, which is where this source of the backend's own goes.
            exec(f"import numpy as np\n{format_of(case).script(case)}\n{source}", names)
            outputs = [np.asarray(y) for y in names["run"](names["model"], case.inputs)]
        except Exception as error:
            raise _RuleBroken(
                f"script() must stand alone and define run(model, inputs), but failed with {headline(error)}"
            ) from error
        self._check_outputs("the run() of script()", outputs)
