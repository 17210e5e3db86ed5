"""Has a small case for each pass, which it gets wrong without its guard. No fuzz test sees these."""

import numpy as np
import onnx.parser

import aifuzz

#: By pass, the text of a graph. Its opset is 18 unless `OPSETS` has another.
ONNX = {
    "flatten_concats": """(float[2,1] a, float[1,2] b) => (float[3,2] y) {
        t = Concat<axis=1>(a, a) y = Concat<axis=0>(t, b) }""",
    "merge_pads": """(float[4] x) => (float[6] y) <int64[2] p = {1, 0}> {
        t = Pad<mode="reflect">(x, p) y = Pad<mode="reflect">(t, p) }""",
    "pad_into_pool": """(float[1,1,3] x) => (float[1,1,3] y) <int64[6] p = {0,0,1,0,0,0}, float v = {5}> {
        t = Pad(x, p, v) y = AveragePool<kernel_shape=[2]>(t) }""",
    "scale_after_reduce": """(float[3] x) => (float[1] y) <float c = {-2}> {
        t = Mul(x, c) y = ReduceMax(t) }""",
    "merge_slices": """(float[6] x) => (float[2] y) <int64[1] z = {0}, int64[1] e = {6}, int64[1] two = {2}> {
        t = Slice(x, z, e, z, two) y = Slice(t, z, two) }""",
    "skip_casts": "(float[3] x) => (float[3] y) { t = Cast<to=9>(x) y = Cast<to=1>(t) }",
    "sink_transpose": """(float[2,3] x) => (float[3,2] y) {
        t = Transpose<perm=[1,0]>(x) y = Softmax<axis=1>(t) }""",
    "invert_comparison": """(float[3] x) => (bool[3] y) <float c = {nan}> { t = Less(x, c) y = Not(t) }""",
    "undo_split": "(float[4] x) => (float[4] y) { a, b = Split<num_outputs=2>(x) y = Concat<axis=0>(b, a) }",
    "share_activations": """(float[3] x) => (float[3] y, float[3] z) {
        y = LeakyRelu<alpha=0.5>(x) z = LeakyRelu<alpha=0.25>(x) }""",
    "drop_reshape_like": """(float[n,m] x, float[m,n] like) => (float[?,?] y) {
        s = Shape(like) y = Reshape(x, s) }""",
    "fuse_gemm": """(float[1,2] a, float[2,2] b, float[3,2] c) => (float[3,2] y) {
        t = MatMul(a, b) y = Add(t, c) }""",
    "relu_into_clip": """(float[3] x) => (float[3] y, float[3] t) <float low = {-1}, float high = {1}> {
        t = Clip(x, low, high) y = Relu(t) }""",
    "merge_remainders": """(int32[8] x) => (int32[8] y) <int32 a = {3}, int32 b = {2}> {
        t = Mod(x, a) y = Mod(t, b) }""",
    "merge_sums": """(float[2,2] x) => (float y) <int64[1] z = {0}> {
        t = ReduceSum<keepdims=0>(x, z) y = ReduceSum<keepdims=0>(t, z) }""",
    "select_to_extremum": """(int32[4] x) => (int32[4] y) <int32 z = {0}> {
        c = Greater(x, z) y = Where(c, z, x) }""",
}
OPSETS = {"sink_transpose": 11}
SYMBOLS = {"n": 2, "m": 3}

#: By pass, the shape of the input `x` and the bindings that lead to `y`.
RELAX = {
    "reduce_before_permute": ((2, 2, 2), "t = R.permute_dims(x, [1, 0, 2]); y = R.max(t, axis=[2])"),
    "drop_round_trip": ((3,), 't = R.astype(x, "bool"); y = R.astype(t, "float32")'),
    "undo_reshape": (
        ("n", "m"),
        "t = R.reshape(x, R.shape([n * m])); y = R.reshape(t, R.shape([m, n]))",
    ),
    "implicit_broadcast": ((3,), "t = R.broadcast_to(x, (2, 3)); y = R.add(t, x)"),
    "undo_split": ((2, 2), "t = R.split(x, 2, axis=0); y = R.concat(t, axis=1)"),
    "merge_clips": ((3,), "t = R.clip(x, 0.0, 1.0); y = R.clip(t, 2.0, 3.0)"),
    "scale_after_relu": ((4,), 't = R.multiply(x, R.const(-2, "float32")); y = R.nn.relu(t)'),
    "merge_pads": (
        (2,),
        't = R.nn.pad(x, [1, 1], "constant", 1.0); y = R.nn.pad(t, [1, 1], "constant", 2.0)',
    ),
}
RELAX_MODULE = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor({shape}, "float32")):
        n = T.int64()
        m = T.int64()
        with R.dataflow():
            {bindings}
            R.output(y)
        return y
"""

#: By pass, the body of a loop over `i`, which reads A[i] and writes B[i].
TIR = {
    "divide_terms": "B[i] = (A[i] * 3 + i) // 2",
    "unscale_comparison": "B[i] = T.Select(A[i] * -2 < 1, 1, 0)",
    "skip_casts": 'B[i] = T.Cast("int32", T.Cast("float32", T.Cast("int32", T.Cast("float32", A[i]) * 0.5)) * 2.0)',
    "remove_unit_loops": "for j in range(2, 3):\n    B[i] = A[i] + j",
    "strip_mine": "B[i] = A[i] + 1",
    "merge_branches": "B[i] = 0\nif i < 5:\n    if i < 2:\n        B[i] = A[i]\n    else:\n        B[i] = 7",
}
TIR_MODULE = """
@I.ir_module
class Module:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((9,), "int32"), B: T.Buffer((9,), "int32")):
        for i in range(9):
            {body}
"""


def ramp(shape, dtype):
    """Return an array that counts up from -2."""
    shape = [SYMBOLS.get(extent, extent) for extent in shape]
    return (np.arange(np.prod(shape, dtype=int)) - 2).reshape(shape).astype(dtype)


def onnx_case(name):
    header = f'<ir_version: 8, opset_import: ["": {OPSETS.get(name, 18)}]> witness '
    model, inputs = onnx.parser.parse_model(header + ONNX[name]), {}
    for info in model.graph.input:
        tensor = info.type.tensor_type
        shape = [dim.dim_param or dim.dim_value for dim in tensor.shape.dim]
        inputs[info.name] = ramp(shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    return aifuzz.Case(model, inputs)


def parse(script):
    import tvm
    from tvm.script import ir, relax, tirx

    return tvm.script.from_source(script, {"I": ir, "R": relax, "T": tirx})


def relax_case(name):
    shape, bindings = RELAX[name]
    module = parse(RELAX_MODULE.format(shape=shape, bindings=bindings))
    return aifuzz.Case(module, {"x": ramp(shape, "float32")}, format="relax")


def tir_case(name):
    module = parse(TIR_MODULE.format(body=TIR[name].replace("\n", "\n" + " " * 12)))
    return aifuzz.Case(module, {"A": ramp((9,), "int32")}, format="tir")


def witness(module_name):
    format, _, name = module_name.partition("_")
    return {"onnx": onnx_case, "relax": relax_case, "tir": tir_case}[format](name)
