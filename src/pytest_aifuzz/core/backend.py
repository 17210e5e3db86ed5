"""Defines `Backend`, which is all that the engine needs from a compiler."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module, util
from traceback import FrameSummary
from typing import ClassVar, NamedTuple, Protocol

import msgspec

from .case import Array, Case
from .context import RunContext
from .errors import UsageError, choose
from .format import load_format
from .installation.built_ins import DEFAULT_FORMAT
from .outcome import Tolerance
from .pipeline import Build, Condition, Pipeline, RunPlan
from .run_options import RunOptions
from .settings import Limits


class Setup(msgspec.Struct, frozen=True):
    """What the user chose for one compiler."""

    #: Another interpreter to run it in.
    python: str | None = None
    options: dict[str, str] = {}
    #: The interpreter that has its build from before the change.
    base: str | None = None


class Code(NamedTuple):
    """Where a compiler's own code is, for coverage."""

    #: Top-level Python packages.
    packages: tuple[str, ...]
    #: Glob patterns for the ends of the paths of shared libraries.
    libraries: tuple[str, ...]
    #: They have foreign code linked in, such as LLVM. It lies behind the last exported function, and is left out.
    bundled: bool = False


class CoverageProbes(Protocol):
    """Gathers coverage as `probes.Probes` does, in whichever process the compiler runs."""

    def watch(self, signals: Sequence[str]) -> None: ...

    def collect(self) -> tuple[dict[str, list[int]], dict[str, str], bool]: ...


class Backend(ABC):
    """A compiler under test, registered in the `aifuzz.compilers` entry-point group.

    Its module is imported to find out whether the compiler is installed, so the module must leave
    importing the compiler to `load`. The engine makes the instances, so the constructor is private.
    """

    name: ClassVar[str]
    #: The top-level module whose presence means that the compiler is installed.
    module: ClassVar[str]
    #: The argument to `pip install` that provides it.
    requirement: ClassVar[str]
    formats: ClassVar[tuple[str, ...]] = (DEFAULT_FORMAT,)
    #: Those of `formats` that their library exports to ONNX, which is all that the backend then sees.
    through_onnx: ClassVar[tuple[str, ...]] = ()
    #: A build costs far more than an import, so stage `load` also sweeps the importer, and builds only once.
    slow_builds: ClassVar[bool] = False
    #: Passes with separate code for each operator, so that blaming one does not yet identify a bug.
    broad_passes: ClassVar[frozenset[str]] = frozenset()
    #: False if each pass is a whole layer of the compiler. Blame then explains a failure, and is no part of its label.
    _blame_labels: ClassVar[bool] = True
    #: Some of its passes run in the import phase.
    _blames_importer: ClassVar[bool] = False
    #: Passes that run the code of another under their own name, so that both have the same bugs.
    pass_aliases: ClassVar[Mapping[str, str]] = {}
    #: The options that users may set, with their defaults.
    defaults: ClassVar[Mapping[str, str]] = {}
    #: Seconds for one generated case, unless the user sets a limit.
    timeout: ClassVar[float] = Limits.timeout
    _other_interpreters: ClassVar[bool] = False
    #: It rewrites a program as a user's pass does, and notes the same about that, so the search can aim at it.
    _rewrites: ClassVar[bool] = False
    #: The formats that it checks more closely than its scripts can. For these it obeys `RunOptions.without_script`.
    _checked_beyond_scripts: ClassVar[tuple[str, ...]] = ()
    #: About what a case costs. A budget sets time aside for the tests of a slow compiler.
    _case_seconds: ClassVar[float] = 0.05
    #: It builds in another way under `RunOptions.fast_settings`, so a failure may be due to those.
    _has_fast_settings: ClassVar[bool] = False
    #: Its first pipeline is an unoptimised form of the others, so a guided run may leave it out if those pass.
    _has_baseline: ClassVar[bool] = True
    # The limits that its vendor documents. A result that is wrong only within one of them is no finding.
    #: float64 is computed in float32.
    narrows_float64: ClassVar[bool] = False
    #: Integers are computed in 32 bits.
    narrows_int64: ClassVar[bool] = False
    #: Its Python code only wraps its native code, so its lines are watched only on request.
    thin_python: ClassVar[bool] = False

    def __init__(self, setup: Setup | None = None) -> None:
        self._setup = setup = setup or Setup()
        if (setup.python or setup.base) and not self._other_interpreters:
            raise UsageError(f"{self.name} cannot run in another interpreter")
        self._python = setup.python
        chosen = {
            choose(f"{self.name} option", key, self.defaults): value for key, value in setup.options.items()
        }
        self.options = {**self.defaults, **chosen}

    def installed(self) -> bool:
        """Return whether the compiler is there, without importing it."""
        return util.find_spec(self.module) is not None

    def versions(self) -> dict[str, str]:
        """Return the version of each package, the compiler's own first."""
        return {self.module: str(getattr(import_module(self.module), "__version__", "0"))}

    def load(self) -> None:
        """Import the compiler and check the options, without running it: children are forked afterwards."""
        import_module(self.module)

    def prepare(self, format: str) -> None:
        """Do what `load` does, for what only programs of this format need."""
        if self._takes_exported(format):
            load_format(format).prepare(DEFAULT_FORMAT)

    def _takes_exported(self, format: str) -> bool:
        """Say whether programs of this format reach `run` only after their library has exported them."""
        return format in self.through_onnx

    def start(self) -> None:  # noqa: B027
        """Do in a new child whatever is slow and should not count against the first case."""

    def close(self) -> None:  # noqa: B027
        """Undo `start`."""

    def _run_apart(self, timeout: float) -> bool:
        """Make `run` safe to call unprotected, for a second opinion. False if that cannot be done."""
        return False

    def _build(self, build: Build) -> Backend:
        """Return this compiler in the given build, which is itself unless the user has named a base."""
        return self

    def _try_out(self) -> None:  # noqa: B027
        """Raise `UsageError` if this build, in its own interpreter, cannot get through a trivial program."""

    def self_test(self) -> None:  # noqa: B027
        """Raise an error or die if the installation is broken. `aifuzz doctor` calls it in a child."""

    def pipelines(self, case: Case) -> Sequence[Pipeline]:
        """Return the ways to compile `case`, the least optimising first."""
        return [Pipeline("default")]

    def further_pipelines(self, case: Case) -> Sequence[Pipeline]:
        """Return what a check tries once all of `pipelines` have passed: ways that are off by default, or look deeper."""
        return ()

    def _pipelines_for(self, case: Case, run_options: RunOptions) -> Sequence[Pipeline]:
        """Return those of `pipelines` that are worth their time in a run with these options."""
        return self.pipelines(case)

    def _further_pipelines_for(self, case: Case, run_options: RunOptions) -> Sequence[Pipeline]:
        """Return those of `further_pipelines` that are worth their time in a run with these options."""
        return self.further_pipelines(case)

    def _conditions(self, case: Case) -> Mapping[str, Condition]:
        """Return, by name, the conditions of production under which it can run the case."""
        return {}

    def _production(self, case: Case, conditions: tuple[str, ...]) -> Pipeline | None:
        """Return the pipeline that users ship, under these of its `_conditions`, or None if it has none for the case."""
        return None

    def _production_of_route(
        self, case: Case, route: Pipeline, conditions: tuple[str, ...]
    ) -> Pipeline | None:
        """Do what `_production` does, for one of the routes that do not depend on each other."""
        return None

    def _run_in_turn(
        self, case: Case, pipeline: Pipeline, plan: RunPlan, trace: RunContext
    ) -> list[tuple[list[Array], int]]:
        """Compile once for the `_production` pipeline, and return what `remote.reuse.run_in_turn` does."""
        raise NotImplementedError

    def _production_script(self, case: Case, pipeline: Pipeline) -> str:
        """Return stand-alone Python that defines `compiled(model, inputs)`, for `run_in_turn` to execute."""
        raise NotImplementedError

    def _own_limit(self, case: Case, run: Callable[[Case], list[Array]], tolerance: Tolerance) -> str:
        """Return a limit that only this vendor documents, if it explains wrong values, or else "".

        `run` runs any case in the pipeline that gave those values.
        """
        return ""

    def _plainest(self, case: Case) -> Pipeline:
        """Return the least optimising pipeline that compiles."""
        return self.pipelines(case)[0]

    def _is_preliminary(self, pipeline: Pipeline) -> bool:
        """Return whether a route only prepares for the others, so that a case is declined if all of those are."""
        return False

    def _variants(self, case: Case, pipeline: Pipeline) -> Sequence[Case]:
        """Return the cases that a route is run on for this one. They must be among the format's `subcases` of it."""
        return [case]

    @abstractmethod
    def run(self, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array]:
        """Compile and run, telling `trace` of each phase and of each pass that changed the program."""

    def is_unsupported(self, phase: str, message: str) -> bool:
        """Return whether an error, given as "Type: text", says that the compiler declines the program."""
        return False

    def _declines_in_pass(self, message: str) -> bool:
        """Return whether an error out of a user's pass is a stated limit of this compiler's code, which it has called."""
        return False

    def summarise(self, message: str) -> str:
        """Return the line of an error's text that tells one bug from another."""
        return message.strip().partition("\n")[0]

    def telling_frames(self, frames: list[FrameSummary]) -> list[FrameSummary]:
        """Return those of an error's Python frames that tell one bug from another."""
        return frames[-1:]

    def passes(self, pipeline: Pipeline) -> Sequence[str]:
        """Return the names that `Pipeline.disabled` may hold, in running order."""
        return ()

    def watched_passes(self, format: str) -> Sequence[str]:
        """Return every pass that `run` can report as fired on programs of this format. Called in a child."""
        return ()

    def code(self) -> tuple[tuple[str, ...], tuple[str, ...]] | Code:
        """Return the compiler's Python packages, and glob patterns for its shared libraries.

        By default the package `module`, the libraries in its folder, and those that are named after it.
        """
        name = self.module
        return Code((name,), (f"*{name}*.so*", f"{name}/*.so", f"{name}/*/*.so"))

    def _remote_probes(self) -> CoverageProbes | None:
        """Return the probes in the compiler's own interpreter, or None if it runs in the calling process."""
        return None

    def script(self, pipeline: Pipeline) -> str | None:
        """Return stand-alone Python that defines `run(model, inputs)`, which returns the list of outputs."""
        return None

    def _route_script(self, case: Case, pipeline: Pipeline) -> str | None:
        """Return the `script` of a pipeline that starts from an exporter."""
        return self.script(pipeline)
