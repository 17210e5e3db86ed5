"""Makes a pass from given source, without changing an installed file or what else in the process uses it."""

import ast
import importlib
import linecache
import sys
import types
from collections.abc import Callable
from functools import partial
from unittest import mock

import onnx

from .catalogue import Mutant, files_of, root_of, source_of

#: Runs the source of a package-relative file as a new module.
Loader = Callable[[str], types.ModuleType]


def module_name(file: str) -> str:
    return file.removesuffix(".py").replace("/", ".")


def execute(file: str, source: str | ast.Module, path: str, **names) -> types.ModuleType:
    """Return a new module with the file's name, whose code says that it comes from `path`."""
    module = types.ModuleType(module_name(file))
    vars(module).update(names, __file__=path, __package__=module.__name__.rpartition(".")[0])
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


def load_mutated(mutant: Mutant, file: str) -> types.ModuleType:
    path, source = str(root_of(file) / file), mutant.source
    # An entry without a time is never read again from the disk, so tracebacks and `inspect` show the mutant.
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    return execute(file, source, path)


def load_original(file: str) -> types.ModuleType:
    return execute(file, source_of(file), "<original>")


def onnxscript_pass(files: list[str], load: Loader) -> Callable:
    from onnxscript import rewriter

    (file,) = files
    public = {name: value for name, value in vars(load(file)).items() if not name.startswith("_")}
    # A module has a set of rules, a function that makes one, or only single rules.
    sets = [value() if callable(value) else value for name, value in public.items() if name.endswith("rules")]
    rules = (
        sets[0] if sets else [value for value in public.values() if isinstance(value, rewriter.RewriteRule)]
    )

    def rewrite(model):
        return rewriter.rewrite(onnx.shape_inference.infer_shapes(model), rules)

    return rewrite


def lift_constants(graph: onnx.GraphProto) -> None:
    """Make initializers of Constant nodes. onnxslim's patterns rely on its constant folding to have done so."""
    for node in list(graph.node):
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            graph.node.remove(node)


def onnxslim_pass(files: list[str], load: Loader) -> Callable:
    import onnxslim
    from onnxslim.core import optimization
    from onnxslim.core.pattern.registry import DEFAULT_FUSION_PATTERNS

    (file,) = files
    with mock.patch.dict(DEFAULT_FUSION_PATTERNS, clear=True):
        module = load(file)
        patterns = dict(DEFAULT_FUSION_PATTERNS)
    if patterns:
        step, name, function = "graph_fusion", "get_fusion_patterns", lambda skipped: patterns
    else:
        step = module.__name__.rpartition(".")[2]
        name = "tie_weights" if step == "weight_tying" else step
        function = getattr(module, name)
    others = set(optimization.OptimizationSettings.keys()) - {step}

    def slim(model):
        typed = onnx.shape_inference.infer_shapes(model)
        lift_constants(typed.graph)
        with mock.patch.object(optimization, name, function):
            return onnxslim.slim(typed, skip_optimizations=others, no_shape_infer=True)

    return slim


def importer_pass(files: list[str], load: Loader) -> Callable:
    (file,) = files
    importlib.import_module(module_name(file))
    return load(file).from_onnx


def legalisers(files: list[str], load: Loader) -> dict[str, Callable]:
    """Return by operator the functions that the files would register."""
    import tvm.relax

    functions = {}

    def register(op, attribute, function=None):
        if function is None:
            return partial(register, op, attribute)
        functions[op] = function
        return function

    common = "tvm/relax/transform/legalize_ops/common.py"
    with mock.patch.object(tvm.ir, "register_op_attr", register):
        if common not in files:
            for file in files:
                load(file)
            return functions
        # All the other files take their helpers from this one.
        installed, sys.modules[module_name(common)] = sys.modules[module_name(common)], load(common)
        for file in files_of("legalisers"):
            if file in files and file != common:
                load(file)
            elif file != common:
                execute(file, source_of(file), str(root_of(file) / file))
        sys.modules[module_name(common)] = installed
    return functions


def legalising_pass(files: list[str], load: Loader) -> Callable:
    from tvm import relax

    return relax.transform.LegalizeOps(legalisers(files, load))


MAKERS = {
    "onnxscript": onnxscript_pass,
    "onnxslim": onnxslim_pass,
    "importer": importer_pass,
    "legalisers": legalising_pass,
}


def both_versions(mutant: Mutant) -> tuple[Callable, Callable]:
    """Return the mutated pass and the original. From now on, only the mutant runs under the real file name."""
    make, files = MAKERS[mutant.family], [mutant.file]
    if mutant.family == "legalisers":
        import tvm

        # The oracles build programs, and for that TVM takes the functions that are registered.
        for op, function in legalisers(files, load_original).items():
            tvm.ir.Op.get(op).reset_attr("FLegalize")
            tvm.ir.register_op_attr(op, "FLegalize", function)
    return make(files, partial(load_mutated, mutant)), make(files, load_original)
