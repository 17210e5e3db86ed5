"""The patterns for language models, and slices of exported ones."""

import random

import numpy as np
import onnx
import pytest
from onnx import helper

import aifuzz
from pytest_aifuzz.core import registry
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.core.outcome import Verdict
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.core.settings import Selection
from pytest_aifuzz.oracles.verdicts import judge
from pytest_aifuzz.programs.onnx.generation.builder import Builder
from pytest_aifuzz.programs.onnx.graph.mutable_operands import uncovered
from pytest_aifuzz.programs.onnx.graph.validation import validate
from pytest_aifuzz.programs.onnx.nodes.schemas import VENDOR_SCHEMAS
from pytest_aifuzz.programs.onnx.nodes.tensors import Tensors
from pytest_aifuzz.stages.high.onnx import slices
from pytest_aifuzz.stages.high.onnx.library import Library
from pytest_aifuzz.stages.high.onnx.mutations import mutated
from pytest_aifuzz.stages.high.onnx.patterns import PATTERNS, VENDOR_PATTERNS, instantiate

BY_NAME = {pattern.name: pattern for pattern in (*PATTERNS, *VENDOR_PATTERNS)}


def graphs(name, count, stray=True):
    rng = random.Random(0)
    drawn = (instantiate(BY_NAME[name], Builder(rng, 21, Selection()), stray) for _ in range(count))
    return [instance.graph for instance in drawn if instance]


def ops(graph):
    return [node.op for node in graph.nodes]


@pytest.mark.parametrize(
    ("selection", "wanted"),
    [
        (Selection(compiler="onnxruntime"), True),
        (Selection(compiler="openvino"), True),
        (Selection(compiler="onnxsim"), False),
        (Selection(compiler="tvm", hasty=True), False),
        (Selection(), False),
        (Selection(compiler="onnxruntime", ops=("Add", "Gelu", "Neg"), hasty=True), False),
    ],
)
def test_vendor_patterns_are_drawn_only_for_the_compilers_that_read_them(selection, wanted):
    library, rng = Library.of([]).within(selection).favouring(selection.compiler), random.Random(0)
    assert any(library.draw(rng).pattern in VENDOR_PATTERNS for _ in range(300)) == wanted


def test_one_step_feeds_its_cache_to_the_next():
    several = [g for g in graphs("group_query_attention", 12) if ops(g).count("GroupQueryAttention") > 1]
    assert several
    for graph in several:
        first, second, *_ = (node for node in graph.nodes if node.op == "GroupQueryAttention")
        assert second.inputs[3:5] == first.outputs[1:]


def test_blocks_come_in_each_precision_but_no_input_or_output_in_bfloat16():
    drawn = graphs("compressed_projection", 60)
    inside = {x.dtype.name for graph in drawn for x in graph.values.values()}
    assert inside >= {"float32", "float16", "bfloat16", "int4", "uint4", "int8", "uint8"}
    assert {graph.values[name].dtype.name for graph in drawn for name in graph.outputs} == {
        "float32",
        "float16",
    }
    models = [graph.to_model() for graph in drawn]
    symbols = {d.dim_param for m in models for d in m.graph.input[0].type.tensor_type.shape.dim}
    assert symbols == {"", "batch_size", "sequence_length"}


def is_normalised(graph):
    """The CPU's QMoE ignores `normalize_routing_weights=0`, which is a finding."""
    nodes = (node for node in graph.to_model().graph.node if node.op_type == "QMoE")
    return all(helper.get_node_attr_value(node, "normalize_routing_weights") for node in nodes)


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
def test_onnx_runtime_agrees_with_the_reference_on_each_of_its_operators():
    compiler, passed = aifuzz.Compiler(registry.load_backend("onnxruntime")), set()
    for pattern in VENDOR_PATTERNS:
        count = (
            24 if pattern.name in ("quantised_operators", "fused_activation", "fused_encoder_layer") else 8
        )
        for graph in filter(is_normalised, graphs(pattern.name, count)):
            outcome = judge(compiler.check, graph.to_case(""), RunContext(RunOptions(fast_settings=True)))
            assert outcome.verdict in (Verdict.PASS, Verdict.UNSUPPORTED), (pattern.name, outcome.failure)
            if outcome.verdict is Verdict.PASS:
                passed.update((node.domain, node.op) for node in graph.nodes)
    assert passed >= VENDOR_SCHEMAS.keys()


def test_mutants_keep_to_the_covered_forms():
    context = Builder(random.Random(0), 21, Selection())
    found = [mutated(graph, context) for p in VENDOR_PATTERNS for graph in graphs(p.name, 3)]
    assert sum(map(bool, found)) > 30
    for graph, _ in filter(None, found):
        assert not uncovered(graph)
        validate(graph.standard_part().to_model())


def exported(name):
    """A wide decoder with a cache and symbolic extents, as a model."""
    for seed in range(100):
        rng = random.Random(seed)
        instance = instantiate(BY_NAME[name], Builder(rng, 21, Selection(), Tensors(rng, 2**8, 2**18)), False)
        if instance and instance.graph.symbolic:
            graph = instance.graph
            is_wide = max(x.shape[-1] for x in graph.values.values() if x.ndim == 3) >= 192
            if is_wide and ("MatMulNBits" in ops(graph) or name == "decoder_layer"):
                return graph.to_model()
    raise AssertionError(name)


def inside_an_if(model):
    """As optimum merges the decoders with and without a cache."""
    graph = model.graph
    branch = helper.make_graph(graph.node, "branch", [], graph.output)
    for info in graph.output:
        info.name += "_merged"
    graph.input.append(helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1]))
    names = [info.name for info in graph.output]
    del graph.node[:]
    graph.node.append(
        helper.make_node("If", ["use_cache_branch"], names, then_branch=branch, else_branch=branch)
    )
    return model


def slices_of(model, folder, compiler=""):
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights")
    (folder / "weights").unlink()
    models, rng = slices.Models(folder), random.Random(0)
    found = [models.slice(Builder(rng, 21, Selection(compiler=compiler)), 8) for _ in range(40)]
    return [b.graph for b, _ in filter(None, found)]


def test_an_exported_decoder_is_sliced_with_its_shape_arithmetic_and_without_its_weights(tmp_path):
    found = slices_of(inside_an_if(exported("decoder_layer")), tmp_path)
    assert len(found) > 35
    assert np.median([len(graph.nodes) for graph in found]) >= 10
    computed = [g for g in found for n in g.nodes if n.op == "Reshape" and n.inputs[1] not in g.constants]
    assert any("Shape" in ops(graph) and graph.symbolic for graph in computed)
    # Attention is behind the cache and several computed shapes.
    assert any(ops(graph).count("MatMul") > 1 and "Softmax" in ops(graph) for graph in found)
    assert max(max(x.shape, default=0) for graph in found for x in graph.inputs.values()) < 192


@pytest.mark.parametrize("compiler", ["onnxruntime", "onnxsim"])
def test_vendor_operators_are_sliced_only_for_the_compilers_that_read_them(tmp_path, compiler):
    found = slices_of(exported("fused_decoder_layer"), tmp_path, compiler)
    vendors = {node.op for graph in found for node in graph.nodes if node.is_vendors}
    assert len(found) > 20
    if compiler == "onnxruntime":
        assert vendors >= {"GroupQueryAttention", "MatMulNBits", "SkipSimplifiedLayerNormalization"}
    else:
        assert not vendors
