"""ATen operators by how exactly their results are pinned down. Names have no underscore at either end."""

from typing import Any


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def name_of(operator: Any) -> str:
    """Return the name under which the tables below know an ATen operator."""
    return str(operator.overloadpacket.__name__).strip("_")


def run_operator(operator: Any, args: Any, kwargs: Any) -> Any:
    """Call an ATen operator for one of our dispatch modes, whose own files then show only their own errors."""
    return operator(*args, **kwargs)


#: Copy or select elements, or read only shapes. So do all views.
MOVEMENT = _names("""
    alias cat clone constant_pad_nd copy detach diag_embed diagonal_scatter embedding fill flip full full_like
    gather index index_copy index_fill index_put index_select lift_fresh lift_fresh_copy local_scalar_dense
    masked_fill masked_scatter masked_select new_full new_ones new_zeros ones ones_like pixel_shuffle
    pixel_unshuffle reflection_pad1d reflection_pad2d reflection_pad3d repeat replication_pad1d replication_pad2d
    replication_pad3d roll rot90 scalar_tensor select_scatter slice_scatter stack take to_copy tril triu
    unsafe_index unsafe_view where zero zeros zeros_like
""")
PREDICATES = _names(
    "eq ge gt isinf isnan isneginf isposinf le logical_and logical_not logical_or logical_xor lt ne"
)
#: Exact, but compilers do not promise where NaN sorts.
ORDERING = _names("""
    amax amin aminmax argmax argmin clamp clamp_max clamp_min cummax cummin fmax fmin hardtanh kthvalue max
    max_pool2d_with_indices max_pool3d_with_indices maximum median min minimum mode nanmedian relu sign sort topk
""")
#: Have the one right answer for NaN and infinity that IEEE 754 gives, or exist to deal with them.
IEEE = (
    MOVEMENT
    | PREDICATES
    | _names("abs add ceil div floor fmax fmin mul nan_to_num nanmedian nansum neg round rsub sub trunc")
)
#: Never round.
EXACT = (
    MOVEMENT | PREDICATES | ORDERING | _names("abs ceil copysign floor nan_to_num neg round signbit trunc")
)
#: Their error shrinks with their operands. That of all others is taken to have a floor.
RELATIVE_ERROR = _names("""
    add addcdiv addcmul addmm avg_pool2d avg_pool3d baddbmm bmm convolution cumprod cumsum div dot exp exp2
    leaky_relu mean mm mul mv prod reciprocal rsqrt rsub sqrt sub sum
""")
#: Give the place of an element, and any of several equal ones will do.
TIES = _names("""
    adaptive_max_pool2d adaptive_max_pool3d cummax cummin kthvalue max max_pool2d_with_indices
    max_pool3d_with_indices median min mode nanmedian sort topk
""")
#: Write to places that their indices name, in no particular order.
SCATTERS = _names("index_copy index_put max_unpool2d max_unpool3d put scatter unsafe_index_put")
#: Have factors that are fixed only up to sign, order or basis.
FACTORISATIONS = _names("geqrf linalg_eig linalg_eigh linalg_eigvals linalg_qr linalg_svd")
#: Integer arithmetic that can leave its type's range. For unsigned types, the first three wrap.
WRAPPING = _names("add mul rsub sub")
OVERFLOWING = WRAPPING | _names(
    "abs addcmul addmm addmv addr baddbmm bmm convolution cumprod cumsum dot mm mv neg pow prod sum"
)
SHIFTS = _names("bitwise_left_shift bitwise_right_shift lshift rshift")
UNWRITTEN = _names("empty empty_like empty_permuted empty_strided new_empty new_empty_strided")
