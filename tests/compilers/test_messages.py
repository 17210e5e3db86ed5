"""Real error messages: which state a limit, and which are the same bug."""

import pytest

from pytest_aifuzz.core import registry
from pytest_aifuzz.core.messages import normalise, printable

MIXED_ATTENTION = (
    "RuntimeError: While validating node 'opset13::ScaledDotProductAttention Y (opset1::Parameter Q[0]:f64[1,4,8], "
    "opset1::Parameter K[0]:f64[1,6,8], opset1::Parameter V[0]:{}[1,6,8], opset1::Constant scale[0]:{}[]) "
    "-> (dynamic[...])' with friendly_name 'Y':\nMixed input types are not supported."
)
UNEQUAL_EXTENTS = "RuntimeError: `data` and `indices` must have equal or intersecting dimensions, except for"
LIMITS = [
    (
        "onnxruntime",
        "compile",
        "NotImplemented: [ONNXRuntimeError] : 9 : NOT_IMPLEMENTED : Could not find an implementation",
    ),
    (
        "onnxruntime",
        "run",
        "RuntimeException: MLFloat16 data type is not supported with ScatterElements opset 16",
    ),
    (
        "onnxruntime",
        "run",
        "Fail: Dilation not supported for AutoPadType::SAME_UPPER or AutoPadType::SAME_LOWER.",
    ),
    (
        "onnxruntime",
        "run",
        "InvalidArgument: while running ConvTranspose node. Computed output dimension is <= 0 for dim 0.",
    ),
    ("tvm", "import", "OpNotImplemented: The following operators are not supported for frontend ONNX: Celu"),
    ("tvm", "import", "ValueError: ONNX frontend requires dimensions names to match for symbolic shapes."),
    ("tvm", "import", "TypeError: Prelu requires the input tensor to have float dtype."),
    ("tvm", "compile", "InternalError: Check failed: layer_norm: only support float32 and float16 for now"),
    ("tvm", "compile", "InternalError: Data type T.bool not supported for finiteness ops. Skipping it..."),
    ("openvino", "import", "RuntimeError: Channel dimension of input data must be static"),
    ("openvino", "import", "RuntimeError: output_size must be a 1D input of shape [2]. Got: [3]"),
    ("openvino", "import", "RuntimeError: Unsupported input type u8"),
    ("openvino", "compile", "RuntimeError: Zero count of iteration not supported"),
    ("openvino", "compile", "RuntimeError: 'v' doesn't support non per-tensor quantization for axis: 2"),
    ("openvino", "compile", "RuntimeError: 'Y' only supports resize on spatial dimensions"),
    ("tvm", "import", "ValueError: only statically known unit-size axes can be squeezed."),
    ("openvino", "import", "RuntimeError: Unsupported padding mode: [wrap]"),
    ("openvino", "import", "RuntimeError: DequantizeLinear doesn't support case when dimension of X"),
    ("tvm", "import", "ValueError: dtype mismatch between input (int32) and attribute (1)"),
    ("tvm", "import", "ValueError: OptionalHasElement expects one input, but got 0"),
    ("tvm", "import", "ValueError: Conv2dTranspose expects the output padding less than the strides, but"),
    ("tvm", "compile", "InternalError: (IsFloatType(x.ty())) is false: power only applies to float"),
    ("openvino", "import", "RuntimeError: Attention mask must be boolean or match Q/K/V type (f32)"),
    ("openvino", "import", MIXED_ATTENTION.format("f32", "f64")),
    ("openvino", "import", UNEQUAL_EXTENTS),
    ("openvino", "run", UNEQUAL_EXTENTS),
    ("openvino", "run", "RuntimeError: [CPU] PowerStatic node with name 'v13' unsupported src_prc: u64"),
    ("openvino", "run", "RuntimeError: 'Y' only supports resize on spatial dimensions"),
    ("openvino", "compile", "RuntimeError: Matmul doesn't support a degenerate case when bias is provided"),
    (
        "tensorrt",
        "import",
        "RuntimeError: Error Code 3: API Usage Error (at least 2 dimensions are required for input.",
    ),
]
FAULTS = [
    ("onnxruntime", "compile", "Fail: Unexpected data type for Clip 'min' input of 11"),
    ("tvm", "import", "AttributeError: 'Var' object has no attribute 'value'"),
    ("tvm", "compile", 'InternalError: unknown intrinsic ir.Op(name="tirx.cosh", support_level=10)'),
    ("openvino", "compile", "RuntimeError: Argument 1 and 2 element types must match."),
    ("tvm", "compile", "TypeError: dtype mismatch on BufferStore: buffer's dtype is `T.uint16`"),
    ("openvino", "import", MIXED_ATTENTION.format("f64", "f32")),
    ("openvino", "import", "RuntimeError: Scalars are not supported as MatMul inputs."),
    (
        "tensorrt",
        "import",
        "RuntimeError: Error Code 2: Internal Error (Assertion failed)\nError Code 4: API Usage Error",
    ),
]


@pytest.mark.parametrize(("compiler", "phase", "message"), LIMITS + FAULTS)
def test_limits_are_told_from_faults(compiler, phase, message):
    assert registry.load_backend(compiler).is_unsupported(phase, message) == (
        (compiler, phase, message) in LIMITS
    )


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("T !=N11onnxruntime17PrimitiveDataTypeIhEE", "T !=N11onnxruntime17PrimitiveDataTypeIaEE"),
        ("Node (v14_q) Op (Conv) INT8 does not match", "Node (v5_q) Op (Gemm) UINT8 does not match"),
        ("shape {2,3} at 0x7f01 in /a/b/file.cc:12", "shape {} at 0xdead in /c/file.cc:98"),
        ('In Node, ("v9": tensor(uint8),"c3": tensor(float))', 'In Node, ("x1": tensor(int8))'),
    ],
)
def test_one_bug_has_one_normal_form(one, other):
    names = {"v14", "v5", "Conv", "Gemm"}
    assert normalise(one, names) == normalise(other, names)


@pytest.mark.parametrize(
    ("compiler", "message", "one", "other"),
    [
        ("onnxruntime", "Node (Transpose{}) has an invalid perm", "_token_12", ""),
        (
            "openvino",
            "[SwishFusion] END: node: Divide v8 ({}) CALLBACK HAS THROWN: Check",
            "Concat",
            "Softmax",
        ),
        (
            "onnxruntime",
            "Fail: {}",
            "QLinearConv : filter scale shape invalid",
            "QGemm : zero point of y must be null or a scalar or 1D tensor of size 1",
        ),
        (
            "openvino",
            "Exception from src/inference/src/cpp/infer_request.cpp:246:\n{}Exception from src/node.cpp:795:\nNo kernel",
            "Exception from src/bindings/python/src/pyopenvino/core/infer_request.hpp:55:\nCaught exception: ",
            "",
        ),
        (
            "openvino",
            "{}Check 'execPtr' failed at src/lrn.cpp:224:\nPrimitive descriptor was not found.",
            "[CPU] LRN node with name 'y' ",
            "Node y of type LRN\n",
        ),
        ("tvm", "Expected TensorType, but got {}", "R.Shape([3])", "T.int64"),
        ("tvm", "PrimExpr {} in function main has not been computed", "n * m", "T.int64(4) * (n * m * k)"),
        ("tvm", "ScatterND op requires it, but got updates.shape: {}", "R.shape([n])", "R.shape([n + 1, 2])"),
        ("tvm", "Cannot decide {}_value for typeT.bool", "min", "max"),
    ],
)
def test_what_a_message_quotes_of_the_program_does_not_make_another_bug(compiler, message, one, other):
    backend = registry.load_backend(compiler)
    assert backend.summarise(message.format(one)) == backend.summarise(message.format(other))


def test_a_variable_named_like_a_word_of_a_check_makes_no_other_bug():
    message = "Check failed: size != 0 (0 vs. 0)"
    assert normalise(message, {"vs", "s"}) == normalise(message) == "Check failed: size != _ (_ vs. _)"
    assert normalise("vs is undefined", {"vs"}) == "_ is undefined"


def test_a_check_that_all_kernels_share_is_a_bug_for_each_kernel():
    message = "while running Loop node. while running {} node. Name:'' Tensor type mismatch. T !={}"
    summarise = registry.load_backend("onnxruntime").summarise
    calls = [("Resize", "IhEE"), ("Resize", "IaEE"), ("MatMul", "IaEE")]
    forms = [normalise(summarise(message.format(*call)), {"Loop", "Resize", "MatMul"}) for call in calls]
    assert forms[0] == forms[1] != forms[2]


def test_other_bugs_keep_other_forms():
    assert normalise("rank 3 is too high") != normalise("axis 3 is too high")


def test_control_characters_do_not_reach_the_terminal():
    assert printable("\x1b[31mred\x1b[2J\x07\n") == "red?[2J?\n"
