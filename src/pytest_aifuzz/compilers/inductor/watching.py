"""Notes which of Inductor's decompositions, graph passes, patterns and lowerings a program meets, and leaves some out.

Decompositions and lowerings are left out where torch's own bisector does that. All names here are private to torch.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from ...core.context import RunContext
from .steps import DECOMPOSITION, LOWERING

#: As the name of a disabled step, this has eager's kernels run every operator, so that no C++ is built.
EVERY_LOWERING = f"{LOWERING}*"
#: The graph passes that are worth naming. The others only apply patterns or sort nodes, or have no work on a CPU.
GRAPH_PASSES = (
    "group_batch_fusion_passes",
    "remove_noop_ops",
    "constant_fold_uniform_value",
    "reorder_for_locality",
    "reinplace_inplaceable_ops",
)
FUSIONS = ("vertical_fusion", "horizontal_fusion", "outer_loop_fusion", "tiling")
_VARIANT = re.compile(
    r"^_+|_(half|bs1|mask_fp32|inference|training|bf16).*|^_?register_|_(init|lowering|pass)$"
)


class Watch:
    """What one compilation meets, in order and without repeats."""

    def __init__(self, disabled: Collection[str]) -> None:
        self.decompositions: dict[str, None] = {}
        self.rewrites: dict[str, None] = {}
        self.lowerings: dict[str, None] = {}
        self.fusions: dict[str, None] = {}
        self._disabled = disabled

    @contextmanager
    def active(self) -> Iterator[None]:
        """Watch the compilations in the block, which go without the disabled steps."""
        from torch._inductor.codegen.cpp import CppScheduling, CppTile2DKernel
        from torch._inductor.compiler_bisector import CompilerBisector
        from torch._inductor.pattern_matcher import PatternEntry
        from torch.fx.passes.graph_transform_observer import GraphTransformObserver

        wrapped = [
            *((kind, "apply", self._around_pattern) for kind in PatternEntry.__subclasses__()),
            (GraphTransformObserver, "apply_graph_pass", self._around_graph_pass),
            (GraphTransformObserver, "apply_gm_pass", self._around_graph_pass),
            (CppScheduling, "fuse", self._around_fusion),
            (CppTile2DKernel, "__init__", self._around_tiling),
        ]
        with ExitStack() as stack:
            stack.enter_context(mock.patch.object(CompilerBisector, "disable_subsystem", self._leaves_out))
            for owner, name, around in wrapped:
                stack.enter_context(mock.patch.object(owner, name, around(getattr(owner, name))))
            yield

    def _leaves_out(self, backend: str, subsystem: str, describe: Callable[[], str] | None = None) -> bool:
        """Stand in for the question that Inductor asks its bisector before each decomposition and lowering."""
        from torch._inductor.virtualized import V

        if subsystem == "decomposition" and describe:
            operator = re.sub(r".*op='\w+\.(\w+)'.*", r"\1", describe())
            self.decompositions[DECOMPOSITION + operator] = None
            return DECOMPOSITION + operator in self._disabled
        # Eager's kernel cannot stand in for an assertion, or for what gives a size.
        if subsystem != "lowerings" or not any(
            "Tensor" in str(y.type) for y in V.current_node.target._schema.returns
        ):
            return False
        operator = V.current_node.target.overloadpacket.__name__
        self.lowerings[LOWERING + operator] = None
        # An operator that is no longer decomposed has no lowering.
        return any(
            name in self._disabled for name in (LOWERING + operator, DECOMPOSITION + operator, EVERY_LOWERING)
        )

    def _around_pattern(self, apply: Callable[..., None]) -> Callable[..., None]:
        def watched(entry: Any, match: Any, graph: Any, node: Any) -> None:
            if (name := _name_of(entry)) not in self._disabled:
                before = _nodes(graph)
                apply(entry, match, graph, node)
                self._note(name, graph, before)

        return watched

    def _around_graph_pass(self, apply: Callable[..., Any]) -> Callable[..., Any]:
        def watched(observer: Any, function: Any) -> Any:
            if (name := observer.passname) not in GRAPH_PASSES:
                return apply(observer, function)
            if name in self._disabled:
                return None
            before = _nodes(observer.gm.graph)
            result = apply(observer, function)
            self._note(name, observer.gm.graph, before)
            return result

        return watched

    def _around_fusion(self, fuse: Callable[..., Any]) -> Callable[..., Any]:
        def watched(scheduling: Any, first: Any, second: Any) -> Any:
            is_vertical = first.get_operation_names() & second.ancestors
            fused = fuse(scheduling, first, second)
            kind = (
                "outer_loop"
                if "OuterLoop" in type(fused).__name__
                else "vertical"
                if is_vertical
                else "horizontal"
            )
            self.fusions[f"{kind}_fusion"] = None
            return fused

        return watched

    def _around_tiling(self, construct: Callable[..., None]) -> Callable[..., None]:
        def watched(*arguments: Any, **keywords: Any) -> None:
            self.fusions["tiling"] = None
            construct(*arguments, **keywords)

        return watched

    def _note(self, name: str, graph: Any, before: list[Any]) -> None:
        if _nodes(graph) != before:
            self.rewrites[name] = None


def _nodes(graph: Any) -> list[Any]:
    return [(node, node.target, node.all_input_nodes) for node in graph.nodes]


def _name_of(entry: Any) -> str:
    """Return a pattern's name: its own, or that of its handler or of the function that has registered that."""
    name = getattr(entry, "pattern_name", None) or getattr(
        getattr(entry, "handler", None), "__qualname__", ""
    )
    if name := _VARIANT.sub("", _VARIANT.sub("", str(name).partition(".")[0])):
        return name
    root = getattr(entry.pattern, "fns", [None])[0]
    return f"pattern_of_{getattr(root, '__name__', root)}".partition(".")[0]


@contextmanager
def reporting_phases(trace: RunContext, may_stop: bool) -> Iterator[None]:
    """Say when the C++ compiler is at work, and when a compiled graph runs. Unless it `may_stop`, more may be compiled."""
    from torch._inductor import cpp_builder
    from torch._inductor.output_code import CompiledFxGraph

    def in_phase(name: str, function: Callable[..., Any], afterwards: str) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            trace.phase(name, stoppable=may_stop)
            result = function(*arguments, **keywords)
            trace.phase(afterwards)
            return result

        return call

    build = in_phase("build", cpp_builder.run_compile_cmd, "compile")
    run = in_phase("run", CompiledFxGraph.__call__, "run" if may_stop else "compile")
    with (
        mock.patch.object(cpp_builder, "run_compile_cmd", build),
        mock.patch.object(CompiledFxGraph, "__call__", run),
    ):
        yield


def registered_patterns() -> list[str]:
    """Return the names of Inductor's patterns. It keeps no list of their tables, and fills some only when they are used."""
    from torch._inductor.fx_passes import freezing_patterns, pre_grad
    from torch._inductor.pattern_matcher import PatternMatcherPass
    from torch.utils._pytree import tree_leaves

    pre_grad.lazy_init()
    freezing_patterns.lazy_init()
    modules = [
        module for name, module in sys.modules.items() if name.startswith("torch._inductor.fx_passes.")
    ]
    values = [
        value for module in modules for name, value in vars(module).items() if not name.startswith("__")
    ]
    tables = [each for each in tree_leaves(values) if isinstance(each, PatternMatcherPass)]
    return sorted(
        {_name_of(entry) for table in tables for entries in table.patterns.values() for entry in entries}
    )
