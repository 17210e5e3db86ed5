"""TIR kernels that several test files use."""

SUM = """\
@T.prim_func(s_tir=True)
def main(A: T.Buffer((2, 3), "int32"), C: T.Buffer((2,), "int32")):
    for i, k in T.grid(2, 3):
        with T.sblock("C"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                C[vi] = 0
            C[vi] = C[vi] + A[vi, vk]
"""
