"""torch and Keras programs: what may be run, and what counts as a right answer."""

import json
import sys

import numpy as np
import pytest
from calls import call_of, floats, saved

import aifuzz
from pytest_aifuzz.core import notices
from pytest_aifuzz.core.errors import InvalidProgram, UsageError
from pytest_aifuzz.core.format import format_of, load_format
from pytest_aifuzz.programs.calls import helper
from pytest_aifuzz.programs.calls.call import Call, Tensor
from pytest_aifuzz.programs.calls.cases import accepted

pytestmark = pytest.mark.needs("torch", "keras")

X = {"tensor": "x0"}
TENSORS = {"x0": Tensor("float32", (2,))}


@pytest.mark.parametrize(
    "target",
    [
        *(
            f"torch.{name}"
            for name in ("load", "save", "from_file", "compile", "hub.load", "os.system", "manual_seed")
        ),
        *(
            f"torch.ops.{name}"
            for name in ("load_library", "aten.from_file.default", "aten.abs.__call__", "aten._reshape_alias")
        ),
        *(
            f"torch.{name}"
            for name in ("Tensor.apply_", "Tensor.set_", "nn.functional.Optional", "nn.DataParallel")
        ),
        *(
            f"keras.{name}"
            for name in ("utils.get_file", "layers.Lambda", "layers.deserialize", "activations.get")
        ),
    ],
)
def test_only_operators_may_be_called_or_named(target):
    library = target.partition(".")[0]
    harmless = {"torch": "torch.abs", "keras": "keras.ops.abs"}[library]
    load_format(library).validate(Call(target=harmless, args=[X], tensors=TENSORS))
    for call in (
        Call(target=target, args=[X], tensors=TENSORS),
        Call(target=harmless, args=[X, [{"name": target}]], tensors=TENSORS),
        Call(
            target=harmless,
            args=[X],
            kwargs={"a": {"new": target, "args": [], "kwargs": {}}},
            tensors=TENSORS,
        ),
    ):
        with pytest.raises(InvalidProgram, match="is not an operator"):
            load_format(library).validate(call)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target": "torch.abs(x0); import os"}, "is not a name"),
        ({"target": "os.system"}, "is not a name"),
        ({"kwargs": {"a=print(1), b": 1}}, "cannot be a keyword"),
        ({"args": [X, {"literal": "print(1)"}]}, "is not a literal"),
        ({"args": [X, {"class_name": "Lambda", "config": {}}]}, "are not the keys"),
        ({"args": [X, {"tuple": "abc"}]}, "malformed"),
        ({"args": [{"tensor": "x9"}]}, "no tensor 'x9'"),
        ({"tensors": {"x0": {"dtype": "float32); print(1", "shape": [2]}}}, "bad name, dtype or shape"),
        ({"args": [X, json.loads("[" * 40 + "]" * 40)]}, "deeper than the limit of 16"),
        ({"schema": 2}, "it has format 2"),
    ],
)
def test_a_stored_call_is_only_data(tmp_path, change, message):
    plain = {"target": "torch.abs", "args": [X], "tensors": {"x0": {"dtype": "float32", "shape": [2]}}}
    path = tmp_path / "program.json"
    path.write_bytes(json.dumps(plain, indent=1).replace("\n", "\r\n").encode("utf-16"))
    assert load_format("torch").read(path).target == "torch.abs"
    path.write_text(json.dumps(plain | change))
    with pytest.raises(UsageError, match=message):
        load_format("torch").read(path)


def test_check_refuses_a_program_that_is_no_operator(command, tmp_path):
    arguments = saved(call_of("torch.abs", floats(2)), tmp_path)
    program = json.loads(arguments[0].read_text())
    arguments[0].write_text(json.dumps(program | {"target": "torch.save", "args": [X, "written"]}))
    run = command("check", *arguments, "--compiler=openvino")
    assert (run.status, "torch.save is not an operator" in run.err) == (2, True)
    assert not (tmp_path / "written").exists()


def test_a_library_that_dies_is_named_and_started_again(monkeypatch, tmp_path):
    monkeypatch.setattr("sys.path", [*sys.path, tmp_path])
    call_of("torch.abs", floats(2))
    helper._HELPER._interpreter._process.kill()
    heard = []
    with notices.heard_by(lambda text, warning: heard.append(text)):
        assert accepted(Call(target="torch.abs", args=[X], tensors=TENSORS), {"x0": floats(2)}) is None
    assert "torch itself crashed or hung" in heard[0]
    assert call_of("torch.abs", floats(2)).expected[0].min() > 0


def test_results_become_real_tensors_and_operands_are_not_written_to():
    case = call_of("torch.fft.fft", floats(4))
    assert (case.expected[0].shape, case.expected[0].dtype) == ((4, 2), "float32")
    assert len(call_of("torch.nn.LSTM", floats(2, 3), init={"input_size": 3, "hidden_size": 2}).expected) == 3
    case = call_of("torch.nn.functional.batch_norm", floats(2, 3), floats(3), abs(floats(3)), training=True)
    assert "batch_norm(x0, x1.clone(), x2.clone(), training=True)" in format_of(case).render(case)


UNDEFINED = {
    "random": lambda: call_of("torch.nn.functional.dropout", floats(50), 0.5),
    "never written": lambda: call_of("torch.empty_like", floats(3)),
    "equal elements": lambda: call_of("torch.argsort", np.array([1, 1, 0])),
    "twice": lambda: call_of("torch.scatter", floats(3), 0, np.array([1, 1]), floats(2)),
    "NaN reaches": lambda: call_of("torch.relu", np.array([np.nan], "float32")),
    "outside the integer": lambda: call_of("torch.Tensor.byte", np.array([-3.0], "float32")),
    "overflows": lambda: call_of("torch.mul", np.array([100], "int8"), 2),
    "not unique": lambda: call_of("torch.linalg.qr", floats(3, 3)),
    "a shift": lambda: call_of("torch.bitwise_left_shift", np.array([1], "int8"), np.array([9], "int8")),
    "is random": lambda: call_of(
        "keras.layers.GaussianNoise", floats(9), init={"stddev": 1.0}, training=True
    ),
}
DEFINED = {
    "attention": lambda: call_of(
        "torch.nn.functional.scaled_dot_product_attention", *[floats(1, 2, 3, 4) / 4] * 3
    ),
    "stable sort": lambda: call_of("torch.argsort", np.array([1, 1, 0]), stable=True),
    "scatter": lambda: call_of("torch.scatter", floats(3), 0, np.array([2, 1]), floats(2)),
    "nan_to_num": lambda: call_of("torch.nan_to_num", np.array([np.nan, 2], "float32")),
    "unsigned sum": lambda: call_of("torch.add", np.array([200], "uint8"), 100),
    "norm": lambda: call_of("torch.nn.LayerNorm", floats(3, 8), init={"normalized_shape": 8}),
    "convolution": lambda: call_of(
        "keras.layers.Conv1D", floats(2, 9, 3), init={"filters": 2, "kernel_size": 3}
    ),
    "edge of a domain": lambda: call_of(
        "torch.nn.functional.binary_cross_entropy", floats(2) / 9 + 0.5, np.ones(2, "float32")
    ),
    "half": lambda: call_of("torch.exp", floats(9, dtype="float16") / 4),
}


@pytest.mark.parametrize("reason", UNDEFINED)
def test_what_has_no_single_answer_is_excused_but_for_its_shape(reason):
    case = UNDEFINED[reason]()
    assert reason in format_of(case).undefined(case).outputs[0]
    aifuzz.check_outputs(case, [np.full_like(y, 7) for y in case.expected])
    with pytest.raises(AssertionError, match="wrong shape"):
        aifuzz.check_outputs(case, [y[None] for y in case.expected])


@pytest.mark.parametrize("name", DEFINED)
def test_a_small_error_in_one_element_is_caught(name):
    case = DEFINED[name]()
    (y,) = (y.copy() for y in case.expected)
    largest = np.unravel_index(np.abs(y).argmax(), y.shape)
    y[largest] += 1 if y.dtype.kind != "f" else y[largest] * (0.1 if y.dtype == "float16" else 0.001)
    with pytest.raises(AssertionError, match="wrong values"):
        aifuzz.check_outputs(case, y)


def test_another_order_of_operations_is_rounding():
    x = floats(4, 64) + 100
    naive = (x * x).mean(1) - x.mean(1) * x.mean(1)
    case = call_of("torch.nn.functional.linear", x, floats(3, 64))
    aifuzz.check_outputs(case, (x.astype(float) @ floats(3, 64).astype(float).T).astype("float32"))
    case = call_of("torch.nn.functional.softplus", floats(50) * 5)
    aifuzz.check_outputs(case, np.log(1 + np.exp(floats(50) * 5)))
    # A formula that loses three digits is not.
    with pytest.raises(AssertionError, match="wrong values"):
        aifuzz.check_outputs(call_of("torch.var", x, dim=1, correction=0), naive)
