"""The cases of one operator with which a guided run sweeps a compiler's kernels."""

import random

import onnx

from pytest_aifuzz.core.settings import Selection
from pytest_aifuzz.engine.search.guided import GuidedSearch
from pytest_aifuzz.programs.onnx.graph.graph import evaluated
from pytest_aifuzz.programs.onnx.nodes.schemas import DTYPES
from pytest_aifuzz.results.corpus import Corpus
from pytest_aifuzz.stages import load_generator
from pytest_aifuzz.stages.draw import Stream
from pytest_aifuzz.stages.high.onnx.lone_operators import lone_operator

SMALL = (range(1, 257),)


def drawn(count, **narrowing):
    selection = Selection(elements=SMALL, **narrowing)
    return [case for seed in range(count) if (case := lone_operator(random.Random(seed), selection))]


def test_an_operator_comes_in_every_dtype_that_it_takes():
    cases = drawn(200, ops=("Max",))
    for case in cases:
        onnx.checker.check_model(case.program, full_check=True)
        assert [node.op_type for node in case.program.graph.node] == ["Max"]
    assert {x.dtype.name for case in cases for x in case.inputs.values()} == set(DTYPES) - {"bool"}


def test_selected_dtypes_and_opsets_are_kept_to():
    graphs = [evaluated(case) for case in drawn(300, dtypes=("float16",), opsets=(range(17, 18),))]
    assert len({graph.nodes[-1].op for graph in graphs}) > 40
    assert {graph.opset for graph in graphs} == {17}
    assert {graph.values[name].dtype.name for graph in graphs for name in graph.outputs} == {"float16"}


def test_a_guided_search_gives_lone_operators_unless_passes_are_selected(tmp_path):
    generator = load_generator("high", "onnx")

    def has_some(selection):
        def stream(narrowed):
            return Stream(generator.strategy(narrowed), 1, "test")

        search = GuidedSearch(generator, selection, stream, Corpus(tmp_path, "t", "onnx", selection), "seed")
        return any((case := search.case(index)) and case.origin.endswith(" alone") for index in range(12))

    assert has_some(Selection(dtypes=("float32",)))
    assert not has_some(Selection(dtypes=("float32",), passes=("ConvAddFusion",)))
