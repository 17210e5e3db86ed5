import triton
import triton.language as tl


@triton.jit
def kernel(x, y, n):
    i = tl.arange(0, 2)
    tl.store(y + i, tl.load(x + i, mask=i < n, other=0.0) * 3)


LAUNCH = {
    'schema': 1,
    'grid': (1,),
    'buffers': {'x': 'float32[2]', 'y': 'float32[2]'},
    'outputs': ('y',),
    'values': {'n': 2},
    'target': 'hip:gfx942',
    'num_warps': 2,
}
