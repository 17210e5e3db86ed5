"""Fuzz a TIR pass of your own. The result must be well-formed, and compute the same."""

import pytest

import aifuzz

tvm = pytest.importorskip("tvm")
tvm_ffi = pytest.importorskip("tvm_ffi")
tirx = tvm.tirx

#: A shift rounds down, so it can stand only for a division that does too.
DIVISIONS = (tirx.FloorDiv,)


def shift(division):
    divisor = division.b
    if isinstance(divisor, tirx.IntImm) and divisor.value > 0 and divisor.value.bit_count() == 1:
        return division.a >> (divisor.value.bit_length() - 1)
    return division


@tirx.transform.prim_func_pass(opt_level=0, name="DivideByShifting")
def divide_by_shifting(function, module, context):
    return tvm_ffi.structural_map(function, (DIVISIONS, shift))


@aifuzz.stage("low")
def test_divide_by_shifting(case):
    aifuzz.check_pass(case, divide_by_shifting)
