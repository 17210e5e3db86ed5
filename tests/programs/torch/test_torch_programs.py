"""Whole torch programs: what their callers observe, which of them have one right answer, and how they shrink."""

import msgspec
import numpy as np
import pytest
from torch_programs import case_of, counting, line, program_of

from pytest_aifuzz.core.case import Case, definition
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.core.errors import UsageError
from pytest_aifuzz.core.format import load_format
from pytest_aifuzz.core.outcome import Failed, FailureSite, Tolerance
from pytest_aifuzz.oracles.outputs import compare
from pytest_aifuzz.programs.torch_programs.program import EarlierCall, Statement
from pytest_aifuzz.triage.shrink import Shrinker

pytestmark = pytest.mark.needs("torch")
SQUARE = {"x0": counting(3, 3)}


def outputs(case):
    names = load_format("torch").output_names(case)
    return {name: y.tolist() for name, y in zip(names, case.expected, strict=True)}


def test_a_write_through_an_argument_shows_in_the_input_that_shares_its_memory():
    setup = [line("a0", "__getitem__", "x0", slice(2, None))]
    case = case_of(
        [line(None, "mul_", "a0", 2), line("v0", "neg", "x0")], ["v0"], {"x0": counting(4)}, setup=setup
    )
    assert outputs(case) == {"v0": [0, -1, -4, -6], "x0_after": [0, 1, 4, 6]}
    assert case.inputs["x0"].tolist() == [0, 1, 2, 3]


def test_a_write_of_the_caller_shows_which_outputs_alias():
    body = [line("v0", "select", "x0", 0, 1), line("v1", "clone", "x0")]
    afterwards = [line(None, "add_", "v0", 1)]
    case = case_of(body, ["v0", "v1"], {"x0": counting(2)}, afterwards=afterwards)
    assert outputs(case) == {"v0": 2, "v1": [0, 1], "x0_after": [0, 2]}


def test_gradients_and_an_earlier_call_are_outputs():
    earlier = EarlierCall(extents=(3, 2))
    body = [line("v0", "__mul__", "x0", "x0")]
    case = case_of(body, ["v0"], {"x0": counting(3)}, gradients=["x0"], earlier_call=earlier)
    assert outputs(case) == {
        "earlier_v0": [0, 1],
        "earlier_x0_grad": [0, 1],
        "v0": [0, 1, 4],
        "x0_grad": [0, 1, 6],
    }


OPEN = {
    "a write that reads itself in another order": [line("v0", "t", "x0"), line(None, "add_", "x0", "v0")],
    "a write through a repeating view": [
        line("v1", "unfold", "x0", 0, 2, 1),
        line("v0", "select", "v1", 0, 0),
        line(None, "neg_", "v0"),
    ],
    "a write to what may be a view of a result": [
        line("v1", "neg", "x0"),
        line("v0", "reshape", "v1", [9]),
        line(None, "neg_", "v1"),
    ],
    "the place of one of several maxima": [line("v1", "sign", "x0"), line(["_", "v0"], "max", "v1", 1)],
    "boundaries out of order": [line("v1", "neg", "x0"), line("v0", "torch.searchsorted", "v1", "x0")],
    "a scalar that its dtype cannot hold": [line("v1", "byte", "x0"), line("v0", "gt", "v1", -1)],
    "NaN in a reduction": [line("v1", "div", "x0", "x0"), line("v0", "amax", "v1")],
}


@pytest.mark.parametrize("body", OPEN.values(), ids=OPEN)
def test_a_program_without_one_right_answer_is_no_case_and_is_undefined_if_stored(body):
    assert case_of(body, ["v0"], SQUARE) is None
    stored = Case(program_of(body, ["v0"], SQUARE, watched=["x0"]), SQUARE, format="torch")
    assert all(load_format("torch").undefined(stored).outputs)


def test_writes_between_parts_that_do_not_overlap_and_in_step_are_defined():
    body = [
        line(["v0", "v1", "_"], "unbind", "x0"),
        line(None, "add_", "v0", "v1"),
        line(None, "mul_", "v1", "v1"),
    ]
    assert outputs(case_of(body, [], SQUARE)) == {"x0_after": [[3, 5, 7], [9, 16, 25], [6, 7, 8]]}


def test_a_result_is_right_if_it_is_as_close_to_float64_as_eager_is():
    """No operator here rounds, so only the run in float64 can excuse a constant that was kept in float32."""
    body = [line("v0", "torch.full_like", "x0", 0.3), line("v1", "float", "v0")]
    case = case_of(body, ["v1"], {"x0": counting(2, dtype="float16")})

    def check(value):
        compare(case, [np.full(2, value, "float32")], FailureSite(), Tolerance(), RunContext())

    check(0.3)
    with pytest.raises(Failed):
        check(0.31)


STORED_FAULTS = {
    "is not a tensor operator": {"body": [line("v0", "torch.load", "x0")]},
    "torch.nn.ReLU is not a tensor operator": {"body": [line("v0", "torch.nn.ReLU", "x0")]},
    "is not a name in torch": {"body": [line("v0", "os.system", "x0")]},
    "is not called on a tensor": {"body": [Statement("torch.Tensor.neg", ["text"], results="v0")]},
    "cannot be the name of a result": {"body": [line("v0; import os", "neg", "x0")]},
    "'torch' cannot be the name": {"body": [line("torch", "neg", "x0")]},
    "there is no tensor": {"body": [line("v0", "neg", "v0")]},
    "cannot be a keyword": {"body": [line("v0", "neg", "x0", **{"a=1)#": 1})]},
    "cannot be returned": {"returns": ["print(1)"]},
    "cannot be a setting": {"settings": ["cpp.cxx"]},
    "the limit of 5,000": {"body": [line(None, "neg_", "x0")] * 5001},
}


@pytest.mark.parametrize(("cause", "fields"), STORED_FAULTS.items(), ids=range(len(STORED_FAULTS)))
def test_a_stored_program_can_name_only_tensor_operators(tmp_path, cause, fields):
    program = msgspec.structs.replace(program_of([line("v0", "neg", "x0")], ["v0"], SQUARE), **fields)
    (path := tmp_path / "program.json").write_bytes(msgspec.json.encode(program))
    with pytest.raises(UsageError, match=cause):
        load_format("torch").read_to_run(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_stored_program_reads_back_however_it_was_saved(tmp_path, encoding):
    program = definition(case_of([line(None, "neg_", "x0")], [], SQUARE, settings=["freezing"], dynamic=True))
    text = msgspec.json.format(load_format("torch").encode(program)).decode()
    (path := tmp_path / "program.json").write_text(text, encoding, newline="\r\n")
    assert load_format("torch").read(path) == program


def test_shrinking_keeps_only_the_two_operators_that_a_failure_needs():
    body = [
        line("v0", "exp", "a0"),
        line("v1", "sin", "v0"),
        line(None, "add_", "v1", "x1"),
        line("v2", "sum", "v1", dim=0, keepdim=True),
        line("v3", "abs", "x1"),
    ]
    fields = {
        "setup": [line("a0", "t", "x0")],
        "settings": ["freezing"],
        "earlier_call": EarlierCall(rolled=True),
    }
    case = case_of(body, ["v2", "v3"], SQUARE | {"x1": counting(3)}, **fields)
    shrinker = Shrinker(case, lambda each: {"exp", "sum"} <= set(load_format("torch").ops(each)))
    shrinker.shrink_structure()
    smallest = definition(shrinker.best)
    assert load_format("torch").ops(shrinker.best) == ["exp", "sum"]
    assert (smallest.has_caller, smallest.settings, smallest.body[-1].kwargs) == (False, [], {})


def test_a_crash_is_shrunk_even_if_the_program_has_no_single_right_answer():
    body = [line("v0", "neg", "x0"), line("v1", "add", "v0", 1000), line("v2", "abs", "v1")]
    inputs = {"x0": counting(4, dtype="int8")}
    assert case_of(body, ["v2"], inputs) is None
    case = Case(program_of(body, ["v2"], inputs), inputs, format="torch")
    shrinker = Shrinker(case, lambda each: "add" in load_format("torch").ops(each))
    shrinker.shrink_structure()
    assert load_format("torch").ops(shrinker.best) == ["add"]


def test_each_way_of_calling_is_a_property_that_can_be_taken_away():
    format = load_format("torch")
    setup = [line("a0", "t", "x0"), line("a1", "bfloat16", "x1")]
    body = [line("v0", "add", "x0", "a0"), line("v1", "mul", "v0", "a1")]
    fields = {
        "settings": ["freezing"],
        "dynamic": True,
        "gradients": ["x0"],
        "earlier_call": EarlierCall(rolled=True),
    }
    case = case_of(body, ["v1"], SQUARE | {"x1": counting(3)}, setup=setup, **fields)
    rare = [found for found in format.properties(case) if not found.common]
    assert [found.name for found in rare] == [
        "setting",
        "symbolic",
        "earlier call",
        "backward",
        "shared memory",
    ]
    for found in rare:
        without, *_ = found.remove()
        assert found.name not in [other.name for other in format.properties(without)]
    assert format.data_dtypes(case) == ["bfloat16", "float32"]
    assert format.data_dtypes(format.retyped(case, "bfloat16", "float32")) == ["float32"]
