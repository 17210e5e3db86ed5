"""Lists TVM's low-level passes that can be left out, and tracks which of them change a module."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from ....programs.tir.steps import PASSES

#: These change every module.
UNIVERSAL = (
    *("BindTarget", "ConvertBlocksToOpaque", "LowerOpaqueBlock", "FlattenBuffer", "AnnotateEntryFunc"),
    *("MakePackedAPI", "LowerTVMBuiltin", "LowerIntrin", "Filter", "SkipAssert"),
)
#: What a build can do without, unless the program has just the thing that the pass lowers. In running order.
OPTIONAL = (
    *("CanonicalizeLoop", "LowerCrossThreadReduction", "PlanAndUpdateBufferAllocationLocation"),
    *("LiftThreadBinding", "ManifestSharedMemoryLocalStage", "CompactBufferAllocation", "LowerAutoCopy"),
    *("LowerMatchBuffer", "StmtSimplify", "AnnotateIrregularLoop", "InjectSoftwarePipeline"),
    *("BF16ComputeLegalize", "NarrowDataType", "LoopPartition", "VectorizeLoop", "InjectVirtualThread"),
    *("InjectDoubleBuffer", "StorageRewrite", "HoistIfThenElse", "UnrollLoop", "RenormalizeSplitPattern"),
    *("RemoveNoOp", "RewriteUnsafeSelect", "InjectPTXLDG32", "CommonSubexprElim", "FP8ComputeLegalize"),
    *("InjectPTXAsyncCopy", "MergeSharedMemoryAllocations"),
)
#: The start of the default pipeline, after which no block is left.
LOWERING = (
    *("CanonicalizeLoop", "LowerCrossThreadReduction", "LowerInitBlock"),
    *("PlanAndUpdateBufferAllocationLocation", "ConvertBlocksToOpaque", "LiftThreadBinding"),
    *("ManifestSharedMemoryLocalStage", "CompactBufferAllocation", "LowerAutoCopy", "UnifyThreadBinding"),
    *("LowerMatchBuffer", "StmtSimplify", "AnnotateIrregularLoop", "InjectSoftwarePipeline"),
    *("LowerOpaqueBlock", "FlattenBuffer"),
)
#: These rebuild what they visit, so that the hash changes and the text does not. Each is about one kind of dtype.
_REBUILDING = {
    f"{kind}{part}Legalize": dtype
    for kind, dtype in (("FP8", "float8"), ("BF16", "bfloat16"))
    for part in ("Compute", "Storage")
}
#: Each runs its own work as `Insert<name>`, and then two other passes.
_SEQUENCES = ("HoistIfThenElse", "HoistExpression")
#: These also rename the variables that an earlier pass has left doubled, so they must have had their own work.
_TRIGGERS = {"InjectVirtualThread": "vthread", "InjectDoubleBuffer": "double_buffer"}
_NO_TRANSFORMS = ("Apply", "VerifyMemory", "VerifyVTCMLimit")


def watched() -> list[str]:
    """Return every pass that can be reported as fired."""
    import inspect

    import tvm

    modules = (tvm.s_tir.transform, tvm.tirx.transform)
    names = {name for module in modules for name, _ in inspect.getmembers(module, inspect.isfunction)}
    return sorted(name for name in names - {*UNIVERSAL, *_NO_TRANSFORMS} if name[0].isupper())


def qualified(names: Iterable[str]) -> list[str]:
    """Return the names by which a `PassContext` may know these passes."""
    return [f"{prefix}.{name}" for name in names for prefix in ("s_tir", "tirx")]


def _short_name(info: Any) -> str:
    """Return the name of the pass that TVM announces, or "" if that only wraps others."""
    package, _, name = str(info.name).rpartition(".")
    if (package or name in PASSES) and name not in _SEQUENCES:
        return name.removeprefix("Insert")
    return ""


class PassTracker:
    """Notes the passes that change the module, and those that are running."""

    def __init__(self, source: str, exact: bool = False) -> None:
        """With `exact`, a change counts only if it shows in the text, which is slower to tell."""
        self.fired: list[str] = []
        #: The outermost first.
        self.running: list[str] = []
        self._announced = ""
        self._exact = exact
        self._ignored = {*UNIVERSAL, *(name for name, dtype in _REBUILDING.items() if dtype not in source)}
        self._before: list[Any] = []
        self._digests: dict[Any, int] = {}

    def announcing(self, names: Iterable[str]) -> Iterator[str]:
        """Yield passes to run by hand, and take each for the next to start. Some report under another's name."""
        for name in names:
            self._announced = name
            yield name
            self._announced = ""

    def instrument(self) -> Any:
        """Return the instrument through which TVM tells this tracker of each pass."""
        import tvm

        started, ended = self._started, self._ended

        @tvm.instrument.pass_instrument
        class Instrument:
            def run_before_pass(self, module: Any, info: Any) -> None:
                if name := _short_name(info):
                    started(name, module)

            def run_after_pass(self, module: Any, info: Any) -> None:
                if _short_name(info):
                    ended(module)

        return Instrument()

    def _started(self, name: str, module: Any) -> None:
        self.running.append(self._announced or name)
        self._announced = ""
        self._before.append(module.functions)

    def _ended(self, module: Any) -> None:
        """Note the pass that has ended as fired, if it has changed the module."""
        name, old = self.running.pop(), self._before.pop()
        # A pass that another runs as its helper has not fired by itself.
        if self.running or name in self._ignored or name in self.fired:
            return
        if self._changed(name, [*old.values()], [*module.functions.values()]):
            self.fired.append(name)

    def _changed(self, name: str, old: list[Any], new: list[Any]) -> bool:
        """Return whether the pass has changed the functions, by the cheapest test that can tell."""
        if len(old) == len(new) and all(a.same_as(b) for a, b in zip(old, new, strict=True)):
            return False
        if [*map(self._digest, old)] == [*map(self._digest, new)]:
            return False
        if name in _TRIGGERS:
            return any(_TRIGGERS[name] in function.script() for function in old)
        if self._exact or name in _REBUILDING:
            return [function.script() for function in old] != [function.script() for function in new]
        return True

    def _digest(self, function: Any) -> int:
        import tvm_ffi

        if function not in self._digests:
            self._digests[function] = tvm_ffi.structural_hash(function)
        return self._digests[function]
