"""A limit of the vendor or of the standard excuses what follows from it, and nothing else."""

import json

import numpy as np
import pytest
from models import case_of

from pytest_aifuzz.core.backend import Backend
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.oracles.compiler import Compiler
from pytest_aifuzz.oracles.verdicts import judge

LARGEST = np.iinfo(np.int64).max
SLICE = """(float[3] x, int64[1] e) => (float[?] y, float[3] z) <int64[1] s = {0}> {y = Slice(x, s, e) z = Neg(x)}"""
CROP = "(float[2] x) => (float[3] y) <{} shape = {{3}}> {{y = CenterCropPad(x, shape)}}"
TYPE_ERROR = "Type Error: Type parameter (T) of Optype ({}) bound to different types"


def verdict(case, answer, narrows=False):
    """Return the verdict for a compiler that gives these outputs, or raises this error on import."""

    class Answering(Backend):
        name, narrows_int64 = "answering", narrows

        def run(self, case, pipeline, trace):
            if isinstance(answer, Exception):
                raise answer
            return [np.float32(y) for y in answer]

    return judge(Compiler(Answering()).check, case, RunContext()).verdict


@pytest.mark.parametrize(
    ("end", "outputs", "narrows", "expected"),
    [
        (LARGEST, ([1, 2], [-1, -2, -3]), True, "documented limit"),
        (LARGEST, ([1, 2], [-1, -2, -3]), False, "mismatch"),
        (LARGEST, ([1], [-1, -2, -3]), True, "mismatch"),
        (LARGEST, ([1, 2], [-1, -2, 0]), True, "mismatch"),
        (LARGEST, ([1, 2, 3], [-1, -2]), True, "mismatch"),
        (3, ([1, 2], [-1, -2, -3]), True, "mismatch"),
    ],
    ids=["narrowed", "no such limit", "another shape", "other values", "another output", "small bound"],
)
def test_only_the_shape_that_32_bits_give_is_excused(end, outputs, narrows, expected):
    assert verdict(case_of(SLICE, x=[1, 2, 3], e=[end]), outputs, narrows) == expected


@pytest.mark.parametrize(
    ("shape", "answer", "expected"),
    [
        ("int32[1]", RuntimeError(TYPE_ERROR.format("Max")), "unsupported"),
        ("int64[1]", RuntimeError(TYPE_ERROR.format("Max")), "crash"),
        ("int32[1]", RuntimeError(TYPE_ERROR.format("Conv")), "crash"),
        ("int32[1]", RuntimeError("out of range"), "crash"),
        ("int32[1]", ([1, 2, 0],), "pass"),
        ("int32[1]", ([0, 1, 2],), "mismatch"),
    ],
)
def test_only_the_type_error_of_a_function_body_is_excused(shape, answer, expected):
    assert verdict(case_of(CROP.format(shape), 20, x=[1, 2]), answer) == expected


@pytest.mark.needs("onnxruntime")
@pytest.mark.parametrize(
    "text",
    [
        CROP.format("int32[1]"),
        "(double[1,1,2,2] q, float[1,1,2,2] v) => (double[1,1,2,2] y) {y = Attention(q, q, v)}",
    ],
    ids=["CenterCropPad", "Attention"],
)
def test_onnxruntime_is_not_blamed_for_a_function_body(command, tmp_path, text):
    (tmp_path / "a.onnx").write_bytes(case_of(text, 23).program.SerializeToString())
    result = json.loads(command("check", "a.onnx", "--compiler=onnxruntime", "--json").out)
    assert result["verdict"] == "unsupported"
    assert "the standard's own function body" in result["title"]
