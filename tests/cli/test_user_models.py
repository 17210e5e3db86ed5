"""`aifuzz check` takes the ONNX models and inputs that people have, and blames only the compiler."""

import json
import os
import sysconfig
import venv
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from pytest_aifuzz.core.format import load_format

pytestmark = pytest.mark.needs("onnxruntime")
RELU = "(float[2,3] x) => (float[2,3] y) {y = Relu(x)}"
DIV_MUL = "(int64[1] a, int64[1] b) => (int64[1] y) <int64 one = {1}> {q = Div(one, b) y = Mul(q, a)}"


def model_of(text, opset=18, ir_version=8, domains=""):
    return onnx.parser.parse_model(
        f'<ir_version: {ir_version}, opset_import: ["": {opset}{domains}]> g {text}'
    )


def with_weights(model, **shapes):
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        model.graph.initializer.append(
            numpy_helper.from_array(rng.normal(0, 0.3, shape).astype("float32"), name)
        )
    return model


@pytest.fixture
def check(command, tmp_path):
    """Gives the exit status and the JSON result, or the error."""

    def check(model, *arguments, compiler="onnxruntime", **inputs):
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, model := tmp_path / "model.onnx")
        if inputs:
            np.savez(tmp_path / "inputs.npz", **inputs)
            arguments = (*arguments, "--inputs=inputs.npz")
        run = command("check", model, f"--compiler={compiler}", "--json", *arguments)
        return run.status, run.err if run.status == 2 else json.loads(run.out)

    return check


def drawn_sizes(model, **fixed):
    return [drawn.sizes for drawn in load_format("onnx").draw(model, "", fixed)]


def convolutions():
    text = "(float[N,C,H,W] x) => (float[N,2,?,?] y) {a = Conv<strides = [4, 4]>(x, w) y = Conv(a, v)}"
    return with_weights(model_of(text), w=(4, 3, 7, 7), v=(2, 4, 3, 3))


def test_drawn_sizes_fit_kernels_and_channels_and_are_printed(check, command):
    status, result = check(convolutions())
    assert (status, result["verdict"], [sizes["N"] for sizes in result["sizes"]]) == (0, "pass", [1, 2, 3])
    assert all(sizes["C"] == 3 and min(sizes["H"], sizes["W"]) >= 15 for sizes in result["sizes"])
    assert (
        "with N=4, C=3, H=30, W="
        in command("check", "model.onnx", "--compiler=onnxruntime", "--dim", "H=30", "--dim=N=4").out
    )


def test_a_size_that_the_model_refuses_is_not_the_fault_of_the_compiler(check):
    status, result = check(convolutions(), "--dim=H=2")
    assert (status, result["verdict"]) == (125, "undefined")
    assert check(convolutions(), x=np.ones((1, 3, 2, 2), "float32"))[1]["verdict"] == "undefined"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--dim=Height=3"], "unknown symbolic extent 'Height'; valid choices: C, H, N, W"),
        (["--dim=H=-3"], "expected NAME=N"),
        (["--dim=H=20", "--dim=H=21"], "two sizes"),
        (["--dim=H=20", "--inputs=x.npz"], "cannot be used with --inputs"),
        (["--dim=H=99999", "--dim=W=99999"], "more than the limit"),
    ],
)
def test_a_bad_dim_is_a_usage_error(check, arguments, cause):
    status, error = check(convolutions(), *arguments)
    assert (status, cause in error) == (2, True), error


def test_sizes_are_found_for_a_fixed_table_for_sums_and_for_extents_without_a_name():
    text = "(float[?,1,?] x) => (float[?,1,50] y) {c = Conv<strides = [2]>(x, w) y = Add(c, table)}"
    found = drawn_sizes(with_weights(model_of(text), w=(1, 1, 1), table=(1, 1, 50)))
    assert found == [{"x[0]": batch, "x[2]": 100} for batch in (1, 2, 3)]
    cached = model_of(
        "(float[1,past] k, float[1,new] x, float[1,total] m) => (float[1,?] y) {j = Concat<axis = 1>(k, x) y = Mul(j, m)}"
    )
    assert all(sizes["total"] == sizes["past"] + sizes["new"] for sizes in drawn_sizes(cached))
    cached.graph.input[2].type.tensor_type.shape.dim[1].dim_param = "past + new"
    assert [list(sizes) for sizes in drawn_sizes(cached)] == [["past", "new"]] * 3


def test_token_ids_fit_their_table_and_a_mask_pads_the_end():
    text = "(int64[B,S] ids, int64[B,S] attention_mask) => (float[B,S,4] y) {y = Gather(table, ids)}"
    inputs = (
        load_format("onnx").draw(with_weights(model_of(text), table=(90, 4)), "", {"S": 30})[1].case.inputs
    )
    assert 0 <= inputs["ids"].min() < 45 < inputs["ids"].max() < 90
    assert inputs["attention_mask"].tolist() == [[1] * 30, [1] * 29 + [0]]


@pytest.mark.slow
def test_inputs_without_names_are_taken_in_order_and_a_mismatch_names_its_place_and_its_bug(check, tmp_path):
    a, b = np.array([9]), np.array([-7])
    np.savez(tmp_path / "both.npz", a, b)
    np.save(tmp_path / "first.npy", a)
    np.save(tmp_path / "b.npy", b)
    (tmp_path / "test_data_set_0").mkdir()
    for place, array in enumerate((a, b)):
        onnx.save_tensor(numpy_helper.from_array(array), tmp_path / f"test_data_set_0/input_{place}.pb")
    model = model_of(DIV_MUL.replace("y = Mul(q, a)", "m = Mul(q, a) y = Neg(m)"))
    model.graph.node[1].name = "/scale"
    for paths in (["both.npz"], ["b.npy", "first.npy"], ["test_data_set_0"]):
        status, result = check(model, *(f"--inputs={path}" for path in paths))
        assert (status, "expected [0]\nactual   [1]" in result["detail"]) == (1, True)
        assert result["first_wrong"] == {"tensor": "m", "node": "/scale", "index": 1, "operator": "Mul"}
        assert result["published"]["id"] == "cd2e13d107"
    assert "gives more" in check(model_of(RELU), "--inputs=both.npz")[1]


def test_inputs_are_converted_with_a_note_unless_that_changes_them(check):
    status, result = check(model_of(RELU), x=np.full((2, 3), 0.1))
    assert (status, result["notes"]) == (0, ["the input 'x' was converted from float64 to float32"])
    assert "cannot hold" in check(model_of(DIV_MUL), a=np.array([1.5]), b=np.array([1]))[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "opset"),
    [
        (
            '(float[1,1,2,3] x) => (float[1,1,4,6] y) <float[4] s = {1,1,2,2}> {y = Resize<mode = "linear">(x, s)}',
            10,
        ),
        ("(float[1,1,2,3] x) => (float[1,1,5,9] y) <float[4] s = {1,1,2.5,3}> {y = Upsample(x, s)}", 9),
        (
            '(float[1,1,2,3] x) => (float[1,1,4,6] y) {y = Upsample<mode = "linear", scales = [1.0,1.0,2.0,2.0]>(x)}',
            7,
        ),
        ("(seq(float[3]) s) => (float[?] y) {y = ConcatFromSequence<axis = 0>(s)}", 18),
        ("(float[4] x) => (seq(float[?]) y) {y = SplitToSequence(x)}", 18),
        (
            "(optional(float[3]) o) => (bool y, float[3] z) {y = OptionalHasElement(o) z = OptionalGetElement(o)}",
            18,
        ),
        ("(float[3] x) => (optional(float[3]) y) {y = Optional(x)}", 18),
        ("(float[2] x) => (string[2] y) {y = Cast<to = 8>(x)}", 13),
        ("(float[2] x) => (float[2] y) {y = Neg(n) n = Abs(x)}", 13),
    ],
)
def test_old_operators_containers_and_unsorted_nodes_are_judged(check, text, opset):
    status, result = check(model_of(text, opset))
    assert (status, result["verdict"], result["elements"] > 0) == (0, "pass", True)


def test_a_sequence_and_an_empty_optional_can_be_given(check):
    text = """(seq(float[2]) s, optional(float[2]) o) => (float[?] y, bool z) {
        y = ConcatFromSequence<axis = 0>(s) z = OptionalHasElement(o)
    }"""
    status, result = check(model_of(text), s=np.ones((5, 2), "float32"))
    assert (status, result["elements"]) == (0, 11)


def test_the_models_that_onnxruntime_ships_are_judged(check):
    import onnxruntime.datasets

    for name in ("mul_1.onnx", "logreg_iris.onnx"):
        assert check(onnxruntime.datasets.get_example(name))[1]["verdict"] == "pass"


def test_constants_that_an_old_model_lists_as_inputs_are_no_change_of_its_interface(check):
    text = """(float[2] x, int64[1] a, int64[1] b) => (float[2] y) <int64[1] a = {2}, int64[1] b = {2}> {
        c = ConstantOfShape(a) d = ConstantOfShape(b) e = Add(x, c) y = Mul(e, d)
    }"""
    assert check(model_of(text, 9, ir_version=3))[1]["verdict"] == "pass"


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "a Git LFS pointer"),
        (b"\x18\0\0\0ORTM\0\0\0\0", ".ort format"),
        (b"PK\x03\x04\0\0", "a zip archive"),
    ],
)
def test_a_file_of_another_kind_is_named_for_what_it_is(check, tmp_path, content, kind):
    (tmp_path / "other.onnx").write_bytes(content)
    status, error = check("other.onnx")
    assert (status, kind in error) == (2, True)


def test_a_model_and_its_data_may_both_be_links_into_one_folder_but_data_may_not_lead_elsewhere(
    check, tmp_path
):
    blobs, snapshot, elsewhere = (tmp_path / name for name in ("blobs", "snapshot", "elsewhere"))
    for folder in (blobs, snapshot, elsewhere):
        folder.mkdir()
    model = with_weights(model_of("(float[1,64] x) => (float[1,64] y) {y = MatMul(x, w)}"), w=(64, 64))
    onnx.save(model, snapshot / "model.onnx", save_as_external_data=True, location="model.onnx_data")
    for name, blob in (("model.onnx", "0a"), ("model.onnx_data", "1b")):
        (snapshot / name).symlink_to(os.path.relpath((snapshot / name).rename(blobs / blob), snapshot))
    assert check(snapshot / "model.onnx")[1]["verdict"] == "pass"
    (snapshot / "model.onnx_data").unlink()
    (snapshot / "model.onnx_data").symlink_to((blobs / "1b").rename(elsewhere / "1b"))
    assert "outside the model's folder" in check(snapshot / "model.onnx")[1]


def test_declarations_that_are_untrue_are_left_out_with_a_note(check):
    text = """(float[T,4] old, float[1,4] new) => (float[1,4] y)
    <float[T,4] a, float[T,4] b, float[T,4] j, float[T,4] e, int64[1] first = {0}> {
        a = Sin(old) b = Cos(a) c = Sin(b) j = Concat<axis = 0>(c, new) e = Cos(j) y = ReduceSum(e, first)
    }"""
    status, result = check(model_of(text), "--dim=T=2")
    assert (status, "gives the symbol 'T' two sizes" in result["notes"][0]) == (0, True)


@pytest.mark.slow
@pytest.mark.parametrize(("extent", "limit"), [(100_000, "12GB"), (6000, "100MB")])
def test_a_model_that_is_too_large_is_no_finding(check, extent, limit):
    text = f"""(float[1] x) => (float y) <int64[2] s = {{{extent}, {extent}}}> {{
        e = Expand(x, s) n = Sin(e) y = ReduceMax<keepdims = 0>(n)
    }}"""
    status, result = check(model_of(text), f"--memory={limit}")
    assert (status, result["verdict"]) == (125, "undefined")


def with_vendor_operator(rest):
    text = f"(float[2] x, int64[1] a, int64[1] b) => (float[2] y) <int64 one = {{1}}> {{g = com.microsoft.SampleOp(x) {rest}}}"
    return model_of(text, domains=', "com.microsoft": 1')


@pytest.mark.slow
def test_an_operator_that_the_reference_lacks_is_judged_against_its_unoptimised_run(check, command):
    inputs = {"x": np.float32([1, 2]), "a": np.array([9]), "b": np.array([-7])}
    status, result = check(with_vendor_operator("y = Tanh(g)"), **inputs)
    note = "the reference lacks com.microsoft.SampleOp, so that is judged against its unoptimised run"
    assert (status, result["notes"]) == (0, [note])
    faulty = with_vendor_operator("q = Div(one, b) m = Mul(q, a) f = Cast<to = 1>(m) y = Add(g, f)")
    assert check(faulty, **inputs)[1]["blame"] == ["DivMulFusion"]
    run = command("shrink", "model.onnx", "--inputs=inputs.npz", "--compiler=onnxruntime")
    assert (run.status, "shrunk from 5 to 2 nodes" in run.out) == (1, True)


@pytest.fixture
def changed_build(tmp_path):
    """An interpreter in which this code has run after `import onnxruntime as ort`."""

    def make(source):
        venv.create(folder := tmp_path / "changed", symlinks=True)
        packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
        (packages / "changes.py").write_text(f"import onnxruntime as ort\n{source}")
        (packages / "changes.pth").write_text(f"{sysconfig.get_path('purelib')}\nimport changes\n")
        return f"--python={folder}"

    return make


#: Computes a product of 8-bit integers as processors without VNNI do, and then adds ERROR.
SATURATING = """
import numpy as np, onnx
class Session(ort.InferenceSession):
    def __init__(self, model, *more, **options):
        super().__init__(model, *more, **options)
        self.weights = [*map(onnx.numpy_helper.to_array, onnx.load_from_string(model).graph.initializer)]
    def run(self, names, inputs, *more):
        products = inputs["x"].astype(int).T * self.weights[0]
        pairs = np.clip(products[::2] + products[1::2], -32768, 32767)
        return [(pairs.sum(0, keepdims=True) + ERROR * (inputs["x"][0, 0] != 255)).astype("int32")]
ort.InferenceSession = Session
"""


@pytest.mark.slow
@pytest.mark.parametrize(("error", "verdict"), [(0, "documented limit"), (1, "mismatch")])
def test_saturation_is_a_documented_limit_and_excuses_no_other_error(check, changed_build, error, verdict):
    model = model_of("(uint8[1,4] x) => (int32[1,2] y) {y = MatMulInteger(x, w)}")
    model.graph.initializer.append(numpy_helper.from_array(np.full((4, 2), 120, "int8"), "w"))
    python = changed_build(SATURATING.replace("ERROR", str(error)))
    status, result = check(model, python, x=np.full((1, 4), 250, "uint8"))
    assert (status, result["verdict"]) == (error, verdict)


@pytest.mark.needs("openvino")
@pytest.mark.parametrize(
    ("text", "x", "verdict"),
    [
        ("(double[1] x) => (double[1] y) {y = Sqrt(x)}", np.array([2.0]), "documented limit"),
        ("(double[1] x) => (double[1] y) {y = Cosh(x)}", np.array([-97.0]), "documented limit"),
        ("(int64[2] x) => (int64[2] y) {y = Neg(x)}", np.array([2**40, 1]), "documented limit"),
        # The vendor's words cover integers beyond 32 bits, and not those beyond 24 beside them.
        (
            "(int64[2] x) => (int64[2] y) <int64 c = {3}> {y = Div(x, c)}",
            np.array([2**40, 2**30 + 77]),
            "mismatch",
        ),
    ],
)
def test_narrower_numbers_are_a_documented_limit_of_openvino(check, text, x, verdict):
    assert check(model_of(text), compiler="openvino", x=x)[1]["verdict"] == verdict


CUDA = "--option=providers=CUDAExecutionProvider"
#: Lists CUDA as onnxruntime-gpu does. A session has it only if STARTS, and its options are logged.
WITH_CUDA = """
ort.get_available_providers = lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"]
class Session(ort.InferenceSession):
    def __init__(self, model, options, providers, **more):
        print(providers, file=open("providers.log", "a"))
        super().__init__(model, options, ["CPUExecutionProvider"], **more)
        self.trivial = b"Abs" in model
    def get_providers(self):
        return ["CUDAExecutionProvider"] * (STARTS) + ["CPUExecutionProvider"]
ort.InferenceSession = Session
"""


def test_a_provider_that_cannot_start_is_refused(check, changed_build):
    status, error = check(model_of(RELU), changed_build(WITH_CUDA.replace("STARTS", "False")), CUDA)
    assert status == 2
    assert "cannot start CUDAExecutionProvider, and would test CPUExecutionProvider" in error


def test_a_provider_that_is_lost_later_is_an_error_and_no_pass(check, changed_build):
    status, result = check(model_of(RELU), changed_build(WITH_CUDA.replace("STARTS", "self.trivial")), CUDA)
    assert (status, result["verdict"]) == (125, "error")


def test_cuda_runs_without_tf32(check, changed_build, tmp_path):
    assert check(model_of(RELU), changed_build(WITH_CUDA.replace("STARTS", "True")), CUDA)[0] == 0
    lines = set((tmp_path / "providers.log").read_text().splitlines())
    assert lines == {"[('CUDAExecutionProvider', {'use_tf32': '0'})]"}
