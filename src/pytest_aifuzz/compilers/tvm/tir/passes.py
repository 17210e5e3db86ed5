"""TVM's low-level passes: which can be left out, and which have changed a module."""

from __future__ import annotations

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
_RESTLESS = {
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
    import inspect

    import tvm

    modules = (tvm.s_tir.transform, tvm.tirx.transform)
    names = {name for module in modules for name, _ in inspect.getmembers(module, inspect.isfunction)}
    return sorted(name for name in names - {*UNIVERSAL, *_NO_TRANSFORMS} if name[0].isupper())


def qualified(names: Any) -> list[str]:
    return [f"{prefix}.{name}" for name in names for prefix in ("s_tir", "tirx")]


class Watch:
    """Notes the passes that change the module, and the one that is running."""

    def __init__(self, source: str, exact: bool = False) -> None:
        """With `exact`, a change counts only if it shows in the text, which is slower to tell."""
        self.fired: list[str] = []
        self.running: list[str] = []
        #: The name of the next pass. Some report under that of another.
        self.by_hand = ""
        self._exact = exact
        self._ignored = {*UNIVERSAL, *(name for name, dtype in _RESTLESS.items() if dtype not in source)}
        self._before: list[Any] = []
        self._digests: dict[Any, int] = {}

    def _digest(self, function: Any) -> int:
        import tvm_ffi

        if function not in self._digests:
            self._digests[function] = tvm_ffi.structural_hash(function)
        return self._digests[function]

    def _changed(self, name: str, old: list[Any], new: list[Any]) -> bool:
        if len(old) == len(new) and all(a.same_as(b) for a, b in zip(old, new, strict=True)):
            return False
        if [*map(self._digest, old)] == [*map(self._digest, new)]:
            return False
        if name in _TRIGGERS:
            return any(_TRIGGERS[name] in function.script() for function in old)
        return not (self._exact or name in _RESTLESS) or [f.script() for f in old] != [
            f.script() for f in new
        ]

    def instrument(self) -> Any:
        import tvm

        watch = self

        def name_of(info: Any) -> str:
            package, _, name = str(info.name).rpartition(".")
            return (
                name.removeprefix("Insert") if (package or name in PASSES) and name not in _SEQUENCES else ""
            )

        @tvm.instrument.pass_instrument
        class Instrument:
            def run_before_pass(self, module: Any, info: Any) -> None:
                if name := name_of(info):
                    watch.running.append(watch.by_hand or name)
                    watch.by_hand = ""
                    watch._before.append(module.functions)

            def run_after_pass(self, module: Any, info: Any) -> None:
                if name_of(info):
                    name, old = watch.running.pop(), watch._before.pop()
                    # A pass that another runs as its helper has not fired by itself.
                    settled = watch.running or name in watch._ignored or name in watch.fired
                    if not settled and watch._changed(name, [*old.values()], [*module.functions.values()]):
                        watch.fired.append(name)

        return Instrument()
