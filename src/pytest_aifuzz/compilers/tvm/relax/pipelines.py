"""The oracles for Relax programs, each as a pipeline of its own."""

from __future__ import annotations

import os
import re
import textwrap
import traceback
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from ....core.backend import Backend
from ....core.case import Array, Case, definition
from ....core.context import RunContext, current_context
from ....core.errors import RemoteError, Unsupported
from ....core.format import format_of
from ....core.format.contract import Promise
from ....core.messages import clip, first_line, headline, normalise
from ....core.outcome import Failed, Failure, Verdict
from ....core.pipeline import Pipeline
from ....core.run_options import RunOptions
from ....core.source import source_of
from ....oracles.errors import raise_if_our_fault
from ....programs.relax import bad_operands, cases, contracts
from ....programs.relax import passes as relax_passes
from ....programs.relax.editing import with_flat_parameters
from ....programs.relax.format import label, text
from ....programs.relax.nodes import Program
from ....programs.relax.reader import read
from ....programs.tvmscript import without_stacks
from ....programs.tvmscript.verbatim import is_for_a_gpu
from .. import baseline, driver
from ..messages import NOT_LOWERED, SCRIPT_FAULTS
from ..targets import target_for
from . import stepping as stepping
from . import steps as steps
from .inferred_types import must_infer

PASSES = "passes"
_LIFT = "LambdaLift"
#: One in this many programs that the interpreter could judge is built too.
_BUILT = 5
_NOTHING_WRONG = 'return list(globals().get("expected", {}).values())'
_NEEDS_A_SHAPE = re.compile("has ShapeExpr shape|is not computed|cannot emit this Relax operator")


def plainest(target: str) -> Pipeline:
    return Pipeline(
        "bytecode", {"target": target, "passes": [], "fuse": False, "mode": "bytecode"}, export="relax"
    )


def pipelines(case: Case, target: str, named: Sequence[str], run_options: RunOptions) -> list[Pipeline]:
    def static(name: str) -> Pipeline:
        return Pipeline(name, runs=False, export="relax")

    program = definition(case)
    ours = isinstance(program, Program)
    if ours and program.misprint:
        return [static("parser")]
    if ours and program.fault:
        return [static("rejection")]
    plain = plainest(target).options
    if ours and program.verbatim and (program.is_opaque or not program.steps):
        return _for_script(program, plain, named, run_options)
    if ours and (program.steps or program.foreign):
        return _for_steps(program, plain, named, run_options)
    alone = ours and program.trials > 1 and bad_operands.only_call(program)
    return [
        static("types"),
        static("round trip"),
        Pipeline("normalize", plain, export="relax"),
        *([static("rejection")] if alone else []),
        *_build_routes(program, plain, named, run_options),
    ]


def _for_script(
    program: Program, plain: dict[str, Any], named: Sequence[str], run_options: RunOptions
) -> list[Pipeline]:
    """A user asks first of all about the builds, so no other check can hide their failure."""
    assert program.verbatim
    if is_for_a_gpu(program.verbatim.text) and plain["target"] == "llvm":
        raise Unsupported("the module is for a GPU, and the target is llvm")
    runs = not program.verbatim.unrunnable
    routes = [replace(route, runs=runs) for route in _build_routes(program, plain, named, run_options)]
    if program.steps:
        routes = [replace(_for_steps(program, plain, named, run_options)[0], runs=False), *routes]
    routes.append(Pipeline("round trip", runs=False, export="relax"))
    if not (program.is_opaque or program.kernels):
        routes.append(Pipeline("normalize", plain, export="relax"))
    # If TVM declines every build, the other checks do not make a pass of it.
    return [
        route if _builds(route) else replace(route, options=route.options | {"preliminary": True})
        for route in routes
    ]


def _lot(program: Any, run_options: RunOptions) -> int | None:
    """A number that decides which builds a program gets, or None if it gets them all."""
    hurried = isinstance(program, Program) and run_options.fast_settings and not run_options.focus
    return zlib.crc32(msgspec.json.encode(program.functions)) if hurried else None


def _build_routes(
    program: Any, plain: dict[str, Any], named: Sequence[str], run_options: RunOptions
) -> list[Pipeline]:
    builds = [("bytecode", plain), ("compiled", plain | {"mode": "compiled"})]
    builds.append(("named", plain | {"passes": list(named)}) if named else ("fusing", plain | {"fuse": True}))
    chosen = builds if (lot := _lot(program, run_options)) is None else [builds[lot % len(builds)]]
    return [Pipeline(name, options, export="relax") for name, options in chosen]


def _for_steps(
    program: Program, plain: dict[str, Any], named: Sequence[str], run_options: RunOptions
) -> list[Pipeline]:
    """The passes with the interpreter, which is quick, and for some programs the passes and then a build."""
    plan = contracts.plan(program)
    terms = [contracts.contract(step.name) for step in plan]
    plain = plain | {
        "steps": [
            [step.name, step.arguments, each.promise.value] for step, each in zip(plan, terms, strict=True)
        ]
    }
    runs = not program.foreign and all(each.promise is not Promise.CRASH_ONLY for each in terms)
    routes = [Pipeline(PASSES, plain, runs=runs, export="relax")]
    lowers = any(contracts.contract(step.name).lowers for step in (*plan, *program.steps))
    if (
        runs
        and all(contracts.builds(step.name, step.arguments) for step in plan)
        and (lowers or (_lot(program, run_options) or 0) % _BUILT == 0)
    ):
        routes += _build_routes(program, plain, named, run_options)
    coarseness = max((each.coarseness for each in terms), default=1.0)
    return [replace(route, coarseness=coarseness) for route in routes]


def variants(case: Case, pipeline: Pipeline) -> list[Case]:
    program = definition(case)
    if not isinstance(program, Program) or program.trials == 1:
        return [case]
    if pipeline.name == "rejection":
        return list(bad_operands.variants(program, case.origin))
    return list(cases.trials(program, case)) if _builds(pipeline) else [case]


def _builds(pipeline: Pipeline) -> bool:
    return "mode" in pipeline.options and pipeline.name not in ("normalize", PASSES)


def passes(pipeline: Pipeline) -> list[str]:
    own = [name for name, *_ in pipeline.options.get("steps", ())]
    return [
        *dict.fromkeys(
            [
                *own,
                *(driver.passes(pipeline.options) if pipeline.runs and pipeline.name != "normalize" else ()),
            ]
        )
    ]


def _must_fail(case: Case) -> bool:
    program = definition(case)
    if not isinstance(program, Program) or program.is_opaque or case.expected:
        return False
    return cases.must_fail(program, case.inputs)


def _module(case: Case) -> Any:
    """Where a wrong type makes TVM refuse a later binding, the wrong type is the failure."""
    try:
        return case.program
    except Exception:
        if isinstance(program := definition(case), Program) and not program.verbatim:
            must_infer(program)
        raise


def _after_steps(case: Case, pipeline: Pipeline, trace: RunContext) -> Any:
    try:
        return stepping.transformed(case, pipeline, trace)
    except Exception as error:
        raise Unsupported(f"it fails before the build: {headline(error)}") from error


def _lost_extents(module: Any, lifted: Any) -> bool:
    """TVM drops the extents that a local function captures, where it is called or when it is lifted."""
    return len(lifted.functions) > len(module.functions) and "R.Tensor(dtype=" in lifted.script()


@contextmanager
def _unless_types_were_lost(module: Any, lifted: Any, trace: RunContext) -> Iterator[None]:
    """A value that has lost its type makes an error of another kind in each operator that reads it."""
    try:
        yield
    except Exception as error:
        if re.search(r"R\.Any|AnyType", str(error)) and "R.make_closure" in lifted.script():
            message = "the result of a closure loses its type during the build"
        elif _NEEDS_A_SHAPE.search(str(error)) and _lost_extents(module, lifted):
            message = "a local function loses its symbolic extents"
        else:
            raise
        raise Failed(Failure(Verdict.CRASH, trace.site, message, message, headline(error))) from error


@contextmanager
def _unless_a_limit(case: Case) -> Iterator[None]:
    """A user's script may ask for what TVM says that it cannot build."""
    try:
        yield
    except (Failed, Unsupported):
        raise
    except Exception as error:
        program = definition(case)
        if isinstance(program, Program) and program.verbatim:
            lowering = current_context().site.phase == "compile" and NOT_LOWERED.search(str(error))
            if lowering and (reason := contracts.not_lowered(program)):
                raise Unsupported(f"TVM cannot lower {reason}") from error
            if SCRIPT_FAULTS.search(first_line(error)):
                raise Unsupported(headline(error)) from error
        raise


def _wrong_answer(error: Exception, case: Case, pipeline: Pipeline, trace: RunContext) -> Failed:
    """The failure for an `AssertionError` of one of our steps."""
    message, _, detail = str(error).partition("\n")
    key = normalise(message, format_of(case).names(case)) if "ill-formed" in message else message
    if pipeline.name == "rejection":
        # The faulty binding alone says which check is missing.
        faulty = next(binding for binding in definition(case).bindings if binding.fault)
        key = f"{faulty.fault} in {label(faulty)}"
        message += f" ({faulty.fault})"
    # No build can do without that pass, so a search would not find it guilty.
    blame = (_LIFT,) * message.startswith(f"{_LIFT} ")
    return Failed(Failure(Verdict.MISMATCH, trace.site, message, key, clip(detail), blame))


class Runner:
    """Keeps the latest build, so that more inputs cost none."""

    def __init__(self) -> None:
        self._built: tuple[object, Any, tuple[Any, Any]] | None = None

    def run(self, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array]:
        try:
            with trace.active(), without_stacks(), _unless_a_limit(case):
                if (
                    pipeline.name == PASSES
                    and (outputs := stepping.interpreted(case, pipeline, trace)) is not None
                ):
                    return outputs
                if _builds(pipeline) or pipeline.name == PASSES:
                    return self._build_and_run(case, pipeline, trace)
                return _examine(case, pipeline)
        except Failed:
            raise
        except AssertionError as error:
            if not traceback.extract_tb(error.__traceback__)[-1].filename.startswith(
                (os.path.dirname(__file__), relax_passes.__file__, baseline.__file__)
            ):
                raise
            raise _wrong_answer(error, case, pipeline, trace) from None

    def _build_and_run(self, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array]:
        import tvm

        options, program = pipeline.options, definition(case)
        target = target_for(options["target"], trace.run_options)
        key = (program, pipeline, target) if isinstance(program, Program) else object()
        if self._built is None or self._built[0] != key or options.get("steps"):
            self._built = None
            module = _after_steps(case, pipeline, trace) if "steps" in options else _module(case)
            trace.phase("compile")
            lifted = tvm.relax.transform.LambdaLift()(module)
            relax_passes.must_be_well_formed_after(_LIFT, lifted)
            with _unless_types_were_lost(module, lifted, trace):
                lowered = driver.optimise(
                    lifted,
                    tvm.target.Target(target),
                    options,
                    pipeline.disabled,
                    trace,
                    [steps.well_formedness()],
                )
                self._built = key, module, steps.loaded(lowered, target, options["mode"])
        if not pipeline.runs:
            return case.expected
        run = partial(steps.executed, self._built[1], *self._built[2])
        if isinstance(program, Program) and program.is_opaque:
            plain = steps.unoptimised(case.program, baseline.TARGET, driver.LOWERING)
            unit = baseline.rounding(text(program))
            baseline.count(baseline.compared(plain, run, case.inputs, unit), trace)
            return []
        trace.phase("run")
        return run(case.inputs, _must_fail(case))


def _examine(case: Case, pipeline: Pipeline) -> list[Array]:
    program = definition(case)
    if pipeline.name == "normalize":
        normal = read(steps.normalised(_module(case)))
        if isinstance(program, Program) and program.verbatim:
            normal = with_flat_parameters(normal)
        return cases.outputs(normal, dict(zip(normal.main.parameters, case.inputs.values(), strict=True)))
    if pipeline.name == "parser":
        steps.must_answer(text(program))
    elif pipeline.name == "rejection":
        steps.must_reject(text(program), required=program.fault != bad_operands.ODD)
    elif pipeline.name == "round trip":
        steps.must_round_trip(_module(case))
    else:
        if isinstance(program, Program) and not program.verbatim:
            case._program = must_infer(program)
        steps.must_be_well_formed(case.program)
    return case.expected


def script(case: Case, pipeline: Pipeline, phases: bool = False) -> str:
    """Defines `run(model, inputs)`, where `model` is TVMScript."""
    options = pipeline.options
    functions: list[Callable[..., Any]]
    if "mode" in options:
        opaque = getattr(definition(case), "is_opaque", False)
        given = "None" if opaque or getattr(definition(case), "foreign", None) else "inputs"
        nested = pipeline.name == "normalize"
        planned = [step for step in options.get("steps", ()) if step[0] not in pipeline.disabled]
        functions = [
            steps.parse,
            *(relax_passes.type_of, relax_passes.result_type, relax_passes.kind_of),
            *[steps.normalised] * nested,
            relax_passes.must_be_well_formed_after,
            *relax_passes.needed_for(planned),
        ]
        lines = [
            f"module = {'normalised(parse(model))' if nested else 'parse(model)'}",
            *['phase("compile")'] * phases,
            *(f"module = stepped(module, {given}, {', '.join(map(repr, step))})" for step in planned),
        ]
        if not pipeline.runs and pipeline.name == PASSES:
            return _source(functions, [*lines, _NOTHING_WRONG], phases)
        functions += [steps.well_formedness, steps.lowered, steps.loaded, steps.executed]
        named = [name for name in options["passes"] if name not in pipeline.disabled]
        off = f", disabled={list(pipeline.disabled)!r}" if pipeline.disabled else ""
        lines += [
            f"target = {options['target']!r}",
            f"ready = lowered(module, target, {named!r}, fuse={options['fuse']}{off})",
            f"machine, device = loaded(ready, target, {options['mode']!r})",
        ]
        if not pipeline.runs:
            lines.append(_NOTHING_WRONG)
        elif opaque:
            functions += [steps.unoptimised, baseline.compared]
            unit = baseline.rounding(text(definition(case)))
            lines += [
                f"plain = unoptimised(module, {baseline.TARGET!r}, {driver.LOWERING!r})",
                f"counts = compared(plain, lambda x: executed(module, machine, device, x), inputs, {unit!r})",
                "return counts" if phases else "return []",
            ]
        else:
            lines += ['phase("run")'] if phases else []
            lines.append(f"return executed(module, machine, device, inputs, must_fail={_must_fail(case)})")
    else:
        static: dict[str, tuple[list[Callable[..., Any]], str]] = {
            "parser": ([steps.must_answer], "must_answer(model)"),
            "rejection": (
                [steps.must_reject],
                f"must_reject(model, required={definition(case).fault != bad_operands.ODD})",
            ),
            "round trip": ([steps.parse, steps.must_round_trip], "must_round_trip(parse(model))"),
            "types": (
                [steps.parse],
                "parse(model)  # The parser compares each annotation with the type that it infers.",
            ),
        }
        functions, call = static[pipeline.name]
        lines = [call, _NOTHING_WRONG]
    return _source(functions, lines, phases)


def _source(functions: Sequence[Callable[..., Any]], lines: Sequence[str], phases: bool) -> str:
    run = "def run(model, inputs):\n" + textwrap.indent("\n".join(lines), "    ")
    return "\n\n\n".join([*(source_of(function, phases) for function in functions), run])


@contextmanager
def remote_errors(backend: Backend, case: Case, pipeline: Pipeline, trace: RunContext) -> Iterator[None]:
    """Give the errors of another interpreter the meaning that they have in this one."""
    try:
        with _unless_a_limit(case):
            yield
    except RemoteError as error:
        raise_if_our_fault(error, backend.name)
        if type(error).__name__ == "AssertionError" and error.starts_in_driver:
            raise _wrong_answer(error, case, pipeline, trace) from None
        program = definition(case)
        parsing = type(error).__name__ == "DiagnosticError" and trace.site.phase == "import"
        # Another release may spell an operator or an attribute in another way, or lack it.
        if parsing and pipeline.name not in ("parser", "rejection") and not _is_about_types(error, program):
            raise Unsupported(f"TVM refuses the program: {headline(error)}") from error
        raise


def _is_about_types(error: Exception, program: Any) -> bool:
    """Whether the parser has inferred another type than the one that a generated program expects."""
    return not getattr(program, "verbatim", None) and bool(
        re.search("Invalid annotation|Cannot cast|mismatch", str(error))
    )


def remote_script(case: Case, pipeline: Pipeline) -> str:
    return f"{format_of(case).script(case)}\n{script(case, pipeline, phases=True)}"
