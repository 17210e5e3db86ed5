"""ONNX Runtime, unoptimised and optimised."""

from __future__ import annotations

import re
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from traceback import FrameSummary
from types import MappingProxyType
from typing import Any

from msgspec.structs import replace

from ...core.case import Array, Case
from ...core.context import RunContext
from ...core.errors import HarnessError, RemoteError, UsageError, choose_all
from ...core.format import format_of
from ...core.outcome import Tolerance
from ...core.pipeline import PRODUCTION, Condition, Pipeline, RunPlan
from ...core.run_options import RunOptions
from ...core.source import call_source, runner_source
from ...core.units import parse_names
from ...remote.helper import START_SECONDS
from ...remote.interpreter import InterpreterDied, RemoteInterpreter
from ..driven import DrivenBackend, trivial_onnx
from . import driver
from .conditions import CONDITIONS, tuning_for
from .contracts import CONTRACTS, Exactness, at_stake, lossy_by_default, survives_other_values
from .passes import ALIASES, BROAD, OPT_IN_RULES, RULES, candidate_rules

_LEVELS = {"basic": "ORT_ENABLE_BASIC", "extended": "ORT_ENABLE_EXTENDED", "all": "ORT_ENABLE_ALL"}
#: The options that a pipeline may leave out: settings to switch on, passes to leave out, and whether the
#: optimised model is saved and loaded again.
_PLAIN: dict[str, Any] = {"settings": [], "without": [], "saved": False}
_PROBED = ("basic", "extended", "optimised", Exactness.NOTHING)
_MAX_PROBED_BYTES, _MAX_PROBED_NODES = 2**20, 100
#: Saving and loading costs two more sessions, so a campaign does it for only some cases.
_SAVED_ONE_IN = 6
_UNSUPPORTED = re.compile(
    r"NOT_IMPLEMENTED|is under development|is not a registered function/op|No corresponding Numpy type"
    r"|can't be converted to MLDataType|Unsupported model IR version|Failed to construct locale"
    r"|data type is not supported with|only \*guarantees\* support for models stamped"
    r"|\(layout == 1\) are not supported|does not support \w+ yet|Unsupported pooling size"
    r"|is not defined for empty set|Pad should be smaller than kernel|exclude_outside can be set to 1 when"
    r"|The implementation does not support|is not supported now|Only support \w+ \w+ mode|mode only supports"
    r"|Dilation not supported for AutoPadType|ConvTranspose node.* Computed output dimension is <= 0"
    r"|MatmulInteger : input1 zero point must be a scalar"
)
#: Status codes, folders, line numbers and C++ signatures.
_BOILERPLATE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Exception during initialization: |Non-zero status code returned "
    r"| Name:'[^']*' Status Message:|(?:[/\\][\w.+-]+)+[/\\]"
    r"|(?<=\.cc|\w\.h):\d+(?: [^()]*?onnxruntime::[^()]*\((?:[^()]|\([^()]*\))*\)"
    r"(?: const)?(?: \[with .*?\](?= ))?)?"
)
#: What an error gains on its way out of a body, or when the name of a new node is taken.
_NESTING = re.compile(
    r"Node \([^()]*\) Op \((?:If|Loop|Scan)\) \[\w+\] Graph attribute inferencing failed: "
    r"|while running (?:If|Loop|Scan) node\. |_if_(?:then|else)_branch_|_token_\d+"
)
#: Each quantised kernel has its own words for this, for each operand.
_PER_CHANNEL = re.compile(
    r"(?i)(?:scale|zero.point).{0,30} (?:must be (?:null or )?a scalar|shape invalid|is not valid)"
)
#: Any kernel can fail this check, so only its name tells two bugs apart.
_MISREAD = re.compile(r"while running (\w+) node\. (?:(?!while running ).)*Tensor type mismatch")


def _with_constants_apart(case: Case) -> Case:
    """Return a model of IR version 3, which lists each constant as an input too, as version 4 writes it.

    A saved model keeps such an input when its constant is folded away, so its interface could not be compared.
    """
    model = format_of(case).copy(case.program)
    model.ir_version = 4
    for info in [info for info in model.graph.input if info.name not in case.inputs]:
        model.graph.input.remove(info)
    return Case(model, case.inputs, origin=case.origin)


@contextmanager
def _lost_provider_as_our_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # From another interpreter, only the name of the type comes back.
        if type(error).__name__ == driver.ProviderLost.__name__:
            raise HarnessError(str(error)) from error
        raise


class OnnxRuntime(DrivenBackend):
    """The backend of ONNX Runtime. `contracts` says which passes need a pipeline of their own."""

    name = "onnxruntime"
    module = "onnxruntime"
    requirement = "pytest-aifuzz[onnxruntime]"
    formats = ("onnx", "torch", "keras")
    through_onnx = ("torch", "keras")
    driver = driver
    broad_passes = BROAD
    pass_aliases = ALIASES
    thin_python = True
    defaults = MappingProxyType({"levels": "all", "providers": "CPUExecutionProvider", "passes": ""})

    _providers: Sequence[str] = ("CPUExecutionProvider",)
    #: If the user has chosen passes: those, and all the others.
    _only: Sequence[str] = ()
    _others: Sequence[str] = ()

    def load(self) -> None:
        super().load()
        choose_all("level", parse_names(self.options["levels"]), _LEVELS)
        if self.options["providers"] != self.defaults["providers"]:
            self._providers = choose_all(
                "provider", parse_names(self.options["providers"]), self.inquire("providers")
            )
            self._require_providers()
        if self.options["passes"]:
            # ONNX Runtime itself ignores a name that it does not know.
            known = self.inquire("passes", self._complete(self._everything()).options)
            self._only = choose_all("pass", parse_names(self.options["passes"]), known)
            self._others = [name for name in known if name not in self._only]

    def _require_providers(self) -> None:
        """Raise `UsageError` if a provider cannot start. ONNX Runtime itself would run on the CPU in its place."""
        python = self._python or sys.executable
        try:
            # A process that has started CUDA cannot fork, so it is done elsewhere.
            with closing(RemoteInterpreter(python, driver, timeout=START_SECONDS)) as elsewhere:
                started = elsewhere.call("started", trivial_onnx(), list(self._providers))
        except (RemoteError, InterpreterDied) as error:
            raise UsageError(f"onnxruntime cannot start {', '.join(self._providers)}: {error}") from error
        if missing := [name for name in self._providers if name not in started]:
            raise UsageError(
                f"onnxruntime cannot start {', '.join(missing)}, and would test {', '.join(started)} in its place; "
                "check that its libraries, its driver and a device are there"
            )

    def pipelines(self, case: Case) -> Sequence[Pipeline]:
        stakes = at_stake(case.program) if case.format == "onnx" else {}
        without = lossy_by_default(stakes)
        optimised = [
            self._pipeline("optimised" if name == "all" else name, _LEVELS[name], without=without)
            for name in self._levels()
        ]
        return [self._pipeline("unoptimised", "ORT_DISABLE_ALL"), *optimised]

    def _conditions(self, case: Case) -> Mapping[str, Condition]:
        return CONDITIONS

    def _production(self, case: Case, conditions: tuple[str, ...]) -> Pipeline:
        options = self.pipelines(case)[-1].options | {"tuning": tuning_for(conditions)}
        return Pipeline(PRODUCTION, options, conditions=conditions)

    def _own_limit(self, case: Case, run: Callable[[Case], list[Array]], tolerance: Tolerance) -> str:
        from . import limits

        return limits.SATURATED_PRODUCTS if limits.follows_from_saturation(case, run, tolerance) else ""

    def further_pipelines(self, case: Case) -> Sequence[Pipeline]:
        return self._further_pipelines_for(case, RunOptions())

    def _further_pipelines_for(self, case: Case, run_options: RunOptions) -> Sequence[Pipeline]:
        level = _LEVELS[self._levels()[-1]]
        stakes = at_stake(case.program)
        further = []
        sampled = run_options.fast_settings and not run_options.focus
        if not sampled or zlib.crc32(case.program.SerializeToString()) % _SAVED_ONE_IN == 0:
            further.append(self._pipeline("saved", level, without=lossy_by_default(stakes), saved=True))
        for promise in (Exactness.EXACT, Exactness.APPROXIMATE, Exactness.NOTHING):
            contracts = [c for name, c in stakes.items() if c.promise is promise and name not in self._others]
            lossy = promise is Exactness.NOTHING
            if not contracts or (lossy and not survives_other_values(case.program)):
                continue
            settings = [c.setting for c in contracts if c.setting]
            without = [] if lossy else lossy_by_default(stakes)
            pipeline = self._pipeline(promise.value, level, settings=settings, without=without)
            further.append(replace(pipeline, runs=not lossy, coarseness=max(c.coarseness for c in contracts)))
        return further

    def _levels(self) -> list[str]:
        """Return the optimisation levels that the user has chosen, the lowest first."""
        chosen = choose_all("level", parse_names(self.options["levels"]), _LEVELS)
        return [name for name in _LEVELS if name in chosen]

    def _pipeline(self, name: str, level: str, **extras: Any) -> Pipeline:
        options = {"level": level, "providers": list(self._providers), "only": list(self._only)}
        return Pipeline(name, options | {key: value for key, value in extras.items() if value})

    def _everything(self) -> Pipeline:
        """Return a pipeline in which every pass is on."""
        settings = [c.setting for c in CONTRACTS.values() if c.setting]
        return self._pipeline("", "ORT_ENABLE_ALL", settings=settings)

    def _complete(self, pipeline: Pipeline, probe: Sequence[str] = ()) -> Pipeline:
        """Return a pipeline with the defaults, and with what the driver cannot work out without onnx."""
        options = _PLAIN | pipeline.options
        opt_in = [name for name in OPT_IN_RULES if CONTRACTS[name].setting in options["settings"]]
        # The other rules have been probed in an earlier pipeline.
        probe = [name for name in probe if name in (opt_in if options["settings"] else RULES)]
        extras = {"rules": [*RULES, *opt_in], "trivial": trivial_onnx(), "probe": probe}
        return replace(pipeline, options=options | extras)

    def run(self, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array]:
        # Rules are worth probing only for the totals, and on small models.
        counted = pipeline.name in _PROBED and not (trace.run_options.focus or self._only)
        small = (
            len(case.program.graph.node) <= _MAX_PROBED_NODES and case.program.ByteSize() < _MAX_PROBED_BYTES
        )
        probe = candidate_rules(case.program, trace.run_options.familiar_passes) if counted and small else ()
        if pipeline.options.get("saved") and case.program.ir_version < 4:
            case = _with_constants_apart(case)
        with _lost_provider_as_our_error():
            return super().run(case, self._complete(pipeline, probe), trace)

    def _run_in_turn(
        self, case: Case, pipeline: Pipeline, plan: RunPlan, trace: RunContext
    ) -> list[tuple[list[Array], int]]:
        with _lost_provider_as_our_error():
            return super()._run_in_turn(case, self._complete(pipeline), plan, trace)

    def passes(self, pipeline: Pipeline) -> Sequence[str]:
        return [name for name in super().passes(self._complete(pipeline)) if name not in self._others]

    def watched_passes(self, format: str) -> Sequence[str]:
        """Return the rules, the two transformers that apply them, and then the other transformers."""
        names = self.passes(self._everything())
        rules = [name for name in names if name in RULES or name in OPT_IN_RULES]
        if not rules:
            return names
        # Rules are not probed once the user has chosen passes.
        probed = [] if self._only else rules
        return [*probed, *driver.RULE_RUNNERS, *names[len(rules) :]]

    def is_unsupported(self, phase: str, message: str) -> bool:
        return driver.NO_NUMPY_TYPE in message or bool(_UNSUPPORTED.search(message))

    def summarise(self, message: str) -> str:
        if _PER_CHANNEL.search(message[:4000]):
            return "a quantised operator refuses the shape of a scale or zero point"
        if kernel := _MISREAD.search(message[:4000]):
            # An operator's name as the program spells it would be masked.
            return f"the {kernel[1].lower()} kernel reads a tensor as another type than it has"
        return _NESTING.sub("", _BOILERPLATE.sub("", super().summarise(message)[:4000])).strip()

    def telling_frames(self, frames: list[FrameSummary]) -> list[FrameSummary]:
        return []

    def script(self, pipeline: Pipeline) -> str:
        functions, lines = self._session_script(pipeline)
        return runner_source(functions, [*lines, "return session.run(None, inputs)"])

    def _production_script(self, case: Case, pipeline: Pipeline) -> str:
        functions, lines = self._session_script(pipeline)
        return runner_source(
            [*functions, driver.executor], [*lines, "return executor(session)"], name="compiled"
        )

    def _session_script(self, pipeline: Pipeline) -> tuple[list[Callable[..., Any]], list[str]]:
        """Return the lines that make the pipeline's `session`, after the functions that they call."""
        options = _PLAIN | pipeline.options
        left_out = [*self._others, *options["without"]]
        create = driver.reloaded_session if options["saved"] else driver.create_session
        setup = {"level": options["level"]}
        if options["settings"]:
            setup["settings"] = options["settings"]
        session = {"providers": driver.exact_providers(options["providers"])}
        if left_out:
            session["disabled"] = left_out
        functions: list[Callable[..., Any]] = [driver.session_options, create]
        lines = [
            f"options = {call_source(driver.session_options, **setup)}",
            f"session = {call_source(create, 'model', 'options', **session)}",
        ]
        if tuning := options.get("tuning"):
            functions.append(driver.tuned)
            lines.insert(1, f"options = {call_source(driver.tuned, 'options', tuning=tuning)}")
        if options["providers"] != [self.defaults["providers"]]:
            functions.append(driver.require_providers)
            lines.append(call_source(driver.require_providers, "session", names=options["providers"]))
        return functions, lines
