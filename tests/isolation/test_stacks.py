"""A crash is told from others by its native stack, also where a library has set a signal stack of its own."""

import json

import onnx
import pytest
from models import case_of

GROUP_NORM = """(float[2,1,1] x, float[1] a, float[1] b) => (float[2,1,1] y) <float[1] one = {1}> {
    n = GroupNormalization<num_groups = 1>(x, one, one) y = Max(a, b, n)
}"""


def test_a_signal_stack_that_a_case_has_set_does_not_serve_the_next(project):
    project.write("""
    import struct

    libc = ctypes.CDLL(None)
    small = ctypes.create_string_buffer(16 * 1024)

    @aifuzz.stage("high", format="onnx", examples=3)
    def test_it(case):
        found = ctypes.create_string_buffer(struct.calcsize("PiN"))
        assert libc.sigaltstack(struct.pack("PiN", ctypes.addressof(small), 0, len(small)), found) == 0
        assert struct.unpack("PiN", found)[2] > 4 * len(small)
    """)
    project.run().assert_outcomes(passed=1)
    assert project.report["verdicts"]["pass"] == 3


@pytest.mark.needs("openvino")
def test_a_crash_of_openvino_in_the_first_case_of_a_process_has_its_native_stack(command, tmp_path):
    onnx.save(case_of(GROUP_NORM, opset=21).program, tmp_path / "a.onnx")
    result = json.loads(command("check", "a.onnx", "--compiler=openvino", "--json").out)
    assert result["verdict"] == "crash"
    assert "native stack, innermost first:\n  libopenvino" in result["detail"]
