"""The references of Relax operators against TVM's builds, and the calls that TVM says it cannot build."""

import numpy as np
import pytest
from relax_cases import drawn

import aifuzz
from pytest_aifuzz.compilers.tvm.relax.limits import declined_by_a_legaliser
from pytest_aifuzz.core.case import definition
from pytest_aifuzz.programs.relax import layouts, printer, storage
from pytest_aifuzz.programs.relax import nodes as n
from pytest_aifuzz.programs.relax.operators.windows import Window

pytestmark = pytest.mark.needs("tvm")

OPERATORS = [
    *("nn.conv1d", "nn.conv2d", "nn.conv1d_transpose", "nn.conv2d_transpose", "nn.conv3d_transpose"),
    *("nn.max_pool1d", "nn.avg_pool2d", "nn.adaptive_avg_pool2d", "image.resize2d", "layout_transform"),
    *("nn.attention", "nn.attention_bias", "nn.nll_loss", "nn.cross_entropy_with_logits", "nn.dropout"),
    *("grad.max_pool2d_backward", "grad.avg_pool2d_backward", "grad.nll_loss_backward", "grad.take_backward"),
    *("quantize", "dequantize", "index_put", "reverse_sequence"),
]


def is_built_wrongly(binding):
    """Return whether TVM 0.27 is known to build such a call wrongly."""
    call = binding.value
    if not isinstance(call, n.Op):
        return False
    given = call.attributes
    if call.name == "grad.take_backward":
        return given.get("axis", 0) < 0
    if call.name == "grad.avg_pool2d_backward" and given["ceil_mode"] and given["count_include_pad"]:
        return True
    if call.name == "grad.max_pool2d_backward":
        # It reads past the gradient for any element that lies a whole stride beyond the last window's start.
        image = layouts.extents_of(binding.type.shape, given["layout"])
        window = Window(given["pool_size"], given["strides"], given["padding"], given["dilation"])
        counts = window.positions([image["H"], image["W"]], given["ceil_mode"])
        steps = zip("HW", window.padding, window.strides, counts, strict=False)
        if any((image[axis] - 1 + before) // stride >= count for axis, before, stride, count in steps):
            return True
    if "scale" in given:
        return binding.type.dtype == "float16"
    orders = [[a for a in layouts.axes(v) if a in "DHW"] for key, v in given.items() if "layout" in key]
    return any(order != sorted(order) for order in orders)


def built(case):
    import tvm

    executable = tvm.relax.build(case.program, tvm.target.Target({"kind": "llvm", "opt-level": 0}))
    arguments = [tvm.runtime.tensor(np.array(x, order="C")) for x in case.inputs.values()]
    return [tvm.relax.VirtualMachine(executable, tvm.cpu())["main"](*arguments).numpy()]


@pytest.mark.slow
@pytest.mark.parametrize("name", OPERATORS)
def test_a_reference_agrees_with_the_build(name):
    import tvm

    compared = 0
    for case in drawn(aifuzz.strategies.relax_programs(policy="operator", ops=[name]), 30):
        program = definition(case)
        storage.check(program)
        aifuzz.relax.check_types(case)
        parsed = tvm.script.from_source(printer.script(program))
        aifuzz.check_outputs(case, aifuzz.relax.interpret(parsed, case.inputs))
        if any(map(is_built_wrongly, program.bindings)):
            continue
        try:
            outputs = built(case)
        except Exception as error:
            if not declined_by_a_legaliser(error):
                raise
        else:
            aifuzz.check_outputs(case, outputs)
            if (compared := compared + 1) == 5:
                break
    assert compared == 5


def case_of(name, count, **attributes):
    """Return a case that calls an operator on so many times one tensor."""
    call = n.Op(name, (n.Var("x"),) * count, attributes)
    main = n.Function({"x": n.Tensor((2, 2, 2, 2), "float32")}, n.Body((n.Binding("y", call),), n.Var("y")))
    inputs = {"x": np.arange(16, dtype="float32").reshape(2, 2, 2, 2) / 16}
    return aifuzz.Case(n.Program(functions={"main": main}), inputs, format="relax")


WINDOW = {"strides": [1, 1], "padding": [0] * 4, "dilation": [1, 1], "groups": 1}
DECLINED = {
    "another layout": lambda: case_of("nn.adaptive_avg_pool2d", 1, layout="NCHW", out_layout="NHWC"),
    "with chunks": lambda: case_of(
        "nn.conv1d",
        2,
        strides=[1],
        padding=[0, 0],
        dilation=[1],
        groups=1,
        data_layout="NCW2c",
        kernel_layout="OIW2i",
    ),
    "than its default ones": lambda: case_of(
        "nn.conv2d_transpose", 2, **WINDOW, output_padding=[0, 0], data_layout="NHWC", kernel_layout="IOHW"
    ),
    "sliding-window": lambda: case_of("nn.attention", 3, causal_mask="TopLeft", window_size=1),
}


@pytest.mark.parametrize("limit", DECLINED)
def test_a_call_that_a_legaliser_declines_is_unsupported(limit):
    with pytest.raises(aifuzz.Unsupported, match=limit):
        aifuzz.relax.check_execution(DECLINED[limit]())


def test_a_call_that_is_left_for_no_stated_reason_is_a_finding(monkeypatch):
    from tvm import relax

    leaving = relax.transform.LegalizeOps({"relax.nn.adaptive_avg_pool2d": lambda blocks, call: call})
    monkeypatch.setattr(relax.transform, "LegalizeOps", lambda *args, **options: leaving)
    with pytest.raises(AssertionError, match="cannot emit this Relax operator"):
        aifuzz.relax.check_execution(case_of("nn.adaptive_avg_pool2d", 1, layout="NHWC", output_size=[1, 1]))


def test_an_older_release_names_only_the_operator_that_it_has_left():
    error = RuntimeError(
        'CodeGenVM cannot handle this intrinsic now:\nir.Op(span=None, name="relax.nn.adaptive_avg_pool2d")'
    )
    plain = case_of("nn.adaptive_avg_pool2d", 1, layout="NCHW")
    assert declined_by_a_legaliser(error, definition(DECLINED["another layout"]()).bindings)
    assert not declined_by_a_legaliser(error, definition(plain).bindings)
    assert not declined_by_a_legaliser(error, definition(DECLINED["with chunks"]()).bindings)


BRANCHES = """
@I.ir_module
class Module:
    @R.function
    def main(c: R.Tensor((), "bool"), x: R.Tensor((2, 3), "float32"), z: R.Tensor({shape}, "float32")):
        if c:
            v = x
        else:
            v = z
        y = {call}
        return y
"""


def with_branches(shape, call):
    """Return a case whose `if` gives a tensor of the shape (2, 3), or else of this one."""
    import tvm

    module = tvm.script.from_source(BRANCHES.format(shape=shape, call=call))
    inputs = {"c": np.array(True), "x": np.ones((2, 3), "float32"), "z": np.ones(shape, "float32")}
    return aifuzz.Case(module, inputs, format="relax")


@pytest.mark.parametrize("shape", [(2, 3, 1), (2, 4)], ids=["rank", "extent"])
@pytest.mark.parametrize("call", ["R.std(v, axis=[1])", "R.add(R.exp(v), v)"])
def test_a_call_on_a_shape_that_the_program_leaves_open_is_unsupported(shape, call):
    with pytest.raises(aifuzz.Unsupported, match="on a tensor of unknown shape"):
        aifuzz.relax.check_execution(with_branches(shape, call))


@pytest.mark.parametrize(("shape", "call"), [((2, 3), "R.exp(v)"), ((2, 3, 1), "(v, R.exp(x))")])
def test_a_call_on_a_known_shape_is_a_finding_if_it_is_left(monkeypatch, shape, call):
    from tvm import relax

    leaving = relax.transform.LegalizeOps({"relax.exp": lambda blocks, call: call})
    monkeypatch.setattr(relax.transform, "LegalizeOps", lambda *args, **options: leaving)
    with pytest.raises(AssertionError, match="cannot emit this Relax operator"):
        aifuzz.relax.check_execution(with_branches(shape, call))
