"""Defines `aifuzz.strategies`, which is thus free of the names that are imported here."""

import dataclasses
import os
from collections.abc import Collection
from pathlib import Path

from hypothesis.strategies import SearchStrategy

from pytest_aifuzz.core.case import Case, definition
from pytest_aifuzz.core.errors import UsageError, choose, choose_all
from pytest_aifuzz.core.files.default_paths import DIRECTORY
from pytest_aifuzz.core.format import format_of, load_format
from pytest_aifuzz.core.installation.formats import require_format
from pytest_aifuzz.core.settings import Limits, Selection
from pytest_aifuzz.programs.tir.steps import CPU_TARGETS, GPU_TARGETS
from pytest_aifuzz.programs.triton.targets import TARGETS as TRITON_TARGETS
from pytest_aifuzz.stages import Generator, formats_of, load_generator, ranges
from pytest_aifuzz.stages.high.relax.typed.policy import NAMED, Policy
from pytest_aifuzz.stages.ranges import Range
from pytest_aifuzz.stages.shrinking import shrinkable


def _absolute(path: str | os.PathLike[str] | None) -> Path | None:
    return None if path is None else Path(path).absolute()


def _sized(selection: Selection, **keywords: Range | None) -> Selection:
    selection = ranges.applied(selection, ranges.read_all(**keywords))
    ranges.require_memory(selection.elements, Limits.memory)
    return selection


def _shrinking_within(
    name: str, strategy: SearchStrategy[Case], selection: Selection, source: Generator | None = None
) -> SearchStrategy[Case]:
    """Let Hypothesis shrink the cases of a strategy, but not to an operator, dtype, size or target that it excludes."""

    def allows(whole: Case, smaller: Case) -> bool:
        format = format_of(whole)
        if source and not source.allows(smaller, selection):
            return False
        if selection.targets and definition(smaller).target not in selection.targets:
            return False
        if selection.dtypes:
            dtypes = {*selection.dtypes, *format.data_dtypes(whole)}
            if not dtypes.issuperset(format.data_dtypes(smaller)):
                return False
        # Only the reducers of ONNX bring in an operator, which is `Identity`.
        if selection.ops and whole.format == "onnx":
            return {*selection.ops, *format.ops(whole)}.issuperset(format.ops(smaller))
        return True

    return shrinkable(name, strategy, allows)


def operators(
    *,
    format: str = "onnx",
    ops: Collection[str] | None = None,
    dtypes: Collection[str] | None = None,
    vary: bool = True,
    elements: Range | None = None,
    directory: str | os.PathLike[str] | None = DIRECTORY,
) -> SearchStrategy[Case]:
    """Single-operator models, from the instances in a library's own tests.

    The first call for a release of a library records them, which takes up to a minute.

    Args:
        format: The library: "onnx", "torch" or "keras".
        ops: The only operators to use. Leading packages may be left out, as in "conv2d" or "layers.Dense".
        dtypes: The only element types to use for data.
        vary: Also give valid variants of each instance. Without this, Hypothesis does not shrink one either.
        elements: How many elements its largest input has, as for `graphs`.
        directory: Where `aifuzz mine` has saved more instances.
    """
    format = choose("format", format, formats_of("load"))
    require_format(format)
    # Importing a framework inside the first example would miss Hypothesis's deadline.
    load_format(format).prepare("")
    source = load_generator("load", format, _absolute(directory))
    selection = _sized(dataclasses.replace(source.select(ops, dtypes), vary=vary), elements=elements)
    strategy = source.strategy(selection)
    return _shrinking_within("operators", strategy, selection, source) if vary else strategy


def graphs(
    *,
    ops: Collection[str] | None = None,
    dtypes: Collection[str] | None = None,
    passes: Collection[str] | None = None,
    nodes: Range | None = None,
    elements: Range | None = None,
    opsets: Range | None = None,
    models: str | os.PathLike[str] | None = None,
    directory: str | os.PathLike[str] | None = DIRECTORY,
) -> SearchStrategy[Case]:
    """Valid ONNX graphs with inputs: seeds, most with optimisation patterns or their near misses spliced in.

    Args:
        ops: The only operators to use.
        dtypes: The only element types to use for data.
        passes: Use only patterns that aim at these passes, and one in every graph.
        nodes: How many nodes a graph has: a number, a pair of the least and the most, a `range`, or a strategy of
            any of these.
        elements: The same for the elements of its largest input. No other tensor has more than the most.
        opsets: The same for its opset.
        models: A folder of ONNX models to slice seeds from, in place of those that come with onnx.
        directory: Where `aifuzz mine` has saved more patterns.
    """
    source = load_generator("high", "onnx", _absolute(directory))
    selection = dataclasses.replace(source.select(ops, dtypes, passes), models=_absolute(models))
    selection = _sized(selection, nodes=nodes, elements=elements, opsets=opsets)
    return _shrinking_within("graphs", source.strategy(selection), selection, source)


def relax_programs(
    *,
    policy: str | Policy | None = None,
    ops: Collection[str] | None = None,
    dtypes: Collection[str] | None = None,
    passes: Collection[str] | None = None,
    nodes: Range | None = None,
    elements: Range | None = None,
    directory: str | os.PathLike[str] | None = DIRECTORY,
) -> SearchStrategy[Case]:
    """Relax programs with inputs, generated backwards from their types.

    Args:
        policy: "static", "symbolic", "fallible", "ill-typed", "misprinted", "operator", or an
            `aifuzz.relax.Policy`. By default, a mix of the first three.
        ops: The only operators to use.
        dtypes: The only element types to use for data.
        passes: In place of a policy: splice a pattern for one of these passes into each program.
        nodes: How many bindings a program has, as for `graphs`. It takes the place of the policy's `size`.
        elements: How many elements its largest input has, as for `graphs`.
        directory: Where patterns for `passes` have been recorded.
    """
    from pytest_aifuzz.stages.high.relax.typed.programs import USUAL, programs

    if passes:
        if policy is not None:
            raise UsageError("give either a policy or passes")
        source = load_generator("high", "relax", _absolute(directory))
        selection = _sized(source.select(ops, dtypes, passes), nodes=nodes, elements=elements)
        return _shrinking_within("relax_programs", source.strategy(selection), selection, source)
    chosen = policy if isinstance(policy, Policy | None) else NAMED[choose("policy", policy, NAMED)]
    source = load_generator("high", "relax")
    selection = _sized(source.select(ops, dtypes), nodes=nodes, elements=elements)
    strategy = programs([chosen] if chosen else USUAL, selection)
    return _shrinking_within("relax_programs", strategy, selection, source)


def torch_programs(
    *,
    ops: Collection[str] | None = None,
    dtypes: Collection[str] | None = None,
    passes: Collection[str] | None = None,
    nodes: Range | None = None,
    directory: str | os.PathLike[str] | None = DIRECTORY,
) -> SearchStrategy[Case]:
    """torch programs of many operators, with views, writes in place, shared memory, several calls and gradients.

    `case.program` is a module that gives `case.expected`. If it has a `callee`, that is the part to compile.
    The first call for a release of torch records its operators, which takes up to a minute.

    Args:
        ops: The only operators to use, as in "add", "add_" or "torch.nn.functional.relu".
        dtypes: The only element types to use for data.
        passes: Use only patterns that aim at these passes of Inductor, and one in every program.
        nodes: How many operators a program has, as for `graphs`.
        directory: Where `aifuzz mine` has saved more instances.
    """
    require_format("torch")
    load_format("torch").prepare("")
    source = load_generator("high", "torch", _absolute(directory))
    selection = _sized(source.select(ops, dtypes, passes), nodes=nodes)
    return _shrinking_within("torch_programs", source.strategy(selection), selection, source)


def tir_programs(
    *,
    ops: Collection[str] | None = None,
    dtypes: Collection[str] | None = None,
    passes: Collection[str] | None = None,
    targets: Collection[str] | None = None,
    elements: Range | None = None,
    directory: str | os.PathLike[str] | None = DIRECTORY,
) -> SearchStrategy[Case]:
    """TIR functions with inputs: model-written seeds, edited and scheduled to trigger low-level passes.

    No model is needed. `case.program` is the scheduled module, whose `main` takes the inputs and then the outputs.

    Args:
        ops: Use only the seeds of these operators.
        dtypes: The only element types to use for data.
        passes: Use only patterns that aim at these passes, and one in every program.
        targets: Those to schedule for, of "llvm", "c", "cuda", "opencl", "metal" and "webgpu". By default the
            first two, or with `passes` all.
        elements: How many elements its largest input has, as for `graphs`.
        directory: Where `aifuzz llm` has saved more seeds, patterns and mutants.
    """
    require_format("tir")
    load_format("tir").prepare("")
    source = load_generator("low", "tir", _absolute(directory))
    source.prepare()
    chosen = choose_all("target", targets, (*CPU_TARGETS, *GPU_TARGETS))
    selection = dataclasses.replace(source.select(ops, dtypes, passes), targets=chosen)
    selection = _sized(selection, elements=elements)
    return _shrinking_within("tir_programs", source.strategy(selection), selection, source)


def triton_kernels(
    *,
    ops: Collection[str] | None = None,
    dtypes: Collection[str] | None = None,
    passes: Collection[str] | None = None,
    targets: Collection[str] | None = None,
) -> SearchStrategy[Case]:
    """Triton kernels with their buffers: model-written seeds, mutated by patterns that each aim at a pass.

    `case.program.text` is a Python file with the kernel, and `case.program.launch` says how to launch it.

    Args:
        ops: Use only these seeds, such as "matmul" or "softmax".
        dtypes: The only element types to use for data.
        passes: Use a pattern that aims at one of these passes in every kernel.
        targets: The GPUs to compile for, such as "cuda:90" or "hip:gfx942". By default, all.
    """
    require_format("triton")
    source = load_generator("low", "triton")
    chosen = choose_all("target", targets, TRITON_TARGETS)
    selection = dataclasses.replace(source.select(ops, dtypes, passes), targets=chosen)
    return _shrinking_within("triton_kernels", source.strategy(selection), selection, source)
