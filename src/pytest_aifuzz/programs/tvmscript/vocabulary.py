"""Lists the names that a script may use. None of them reads a file, starts a program or calls an outside function."""

from __future__ import annotations

import re

#: What TVM's parser puts at the disposal of every script.
SCRIPT_GLOBALS = frozenset({"Axis", "I", "R", "T", "Tx", "TypeVar", "ir", "relax", "tir", "tirx", "tvm"})
_ALIASES = re.compile(r"^(?:tvm\.script\.)?(ir|relax|tir|tirx)\.")
_NAMESPACES = {"ir": "I.", "relax": "R.", "tir": "T.", "tirx": "T."}

_MODULE = "ir_module module_attrs module_global_infos vdevice dummy_global_info meta_var Range"
_RELAX_CONSTRUCTS = """
    Any Callable Object Prim Shape ShapeExpr Tensor Tuple TupleGetItem assert_op call_tir call_tir_inplace
    call_tir_with_grad const cpu cuda dataflow device dtype emit emit_with_ty emit_with_type func_attr function
    hint_on_device invoke_closure invoke_pure_closure make_closure match_cast null_value output prim_value print
    shape stop_lift_params str to_vdevice tuple wrap_param
"""
_RELAX_OPERATORS = """
    abs acos acosh add arange argmax argmin argsort asin asinh astype atan atan2 atanh bitwise_and bitwise_not
    bitwise_or bitwise_xor broadcast_to bucketize ceil clip collapse_sum_like collapse_sum_to concat cos cosh
    cumprod cumsum dequantize divide dynamic_strided_slice einsum equal erf ewise_fma exp expand_dims eye eye_like
    flatten flip floor floor_divide floor_mod full full_like gather_elements gather_nd greater greater_equal
    hamming_window index_put index_tensor isfinite isinf isnan layout_transform left_shift less less_equal linear
    log log_add_exp logical_and logical_not logical_or logical_xor matmul max maximum mean median meshgrid min
    minimum mod multinomial_from_uniform multiply negative nonzero not_equal one_hot ones ones_like outer
    permute_dims power prod quantize repeat reshape reverse_sequence right_shift round rsqrt scatter_elements
    scatter_nd shape_of shape_to_tensor sigmoid sign sin sinh size slice_scatter sort split sqrt square squeeze
    stack std strided_slice subtract sum take tan tanh tensor_to_shape tile topk tril triu trunc unique variance
    where zeros zeros_like
"""
_TIR_STATEMENTS = """
    Assert Bind Buffer Range Var alloc_buffer alloc_local alloc_scalar alloc_shared assume attr bind break_loop
    buffer comm_reducer continue_loop decl_buffer env_thread evaluate func_attr grid handle index_map init
    iter_var launch_thread let local_scalar match_buffer meta_var parallel prim_func reads ret sblock
    sblock_alloc_buffer sblock_attr serial target thread_binding unroll vectorized where writes
"""
_TIR_ARITHMETIC = """
    Add And BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Broadcast Cast Div EQ FloatImm FloorDiv FloorMod GE GT
    IntImm LE LShift LT Let Max Min Mod Mul NE Not Or RShift Ramp Select Shuffle Sub abs acos acosh address_of
    asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor broadcast cast ceil ceildiv clz
    copysign cos cosh dp4a erf exp exp10 exp2 fabs floor floordiv floormod fma fmod get_active_lane_mask hypot
    if_then_else ignore_loop_partition infinity isfinite isinf isnan isnullptr ldexp likely log log10 log1p log2
    max max_value min min_value nearbyint nextafter popcount pow q_multiply_shift q_multiply_shift_per_axis ramp
    reinterpret round rsqrt shift_left shift_right sigmoid sin sinh sqrt tan tanh trunc truncdiv truncmod
    type_annotation undef vectorcombine vectorhigh vectorlow vscale
"""
_TIR_DEVICES = """
    ComposeLayout S TileLayout cluster_id cta_id cta_id_in_cluster cta_id_in_pair cuda.elect_sync device_entry
    end_profile_intrinsic lane_id ptx.cp.async_.commit_group ptx.cp.async_.wait_group ptx_legacy.ldmatrix
    s_tir.cp_async_raw start_profile_intrinsic thread_id thread_id_in_wg tvm_access_ptr tvm_bmma_sync
    tvm_fill_fragment tvm_load_matrix_sync tvm_mma_sync tvm_storage_sync tvm_store_matrix_sync
    tvm_thread_allreduce tvm_thread_invariant tvm_warp_activemask tvm_warp_shuffle tvm_warp_shuffle_down
    tvm_warp_shuffle_up tvm_warp_shuffle_xor warp_id warp_id_in_wg warpgroup_id
"""
_MEMBERS = frozenset(
    f"{namespace}.{word}"
    for namespace, texts in {
        "I": [_MODULE],
        "R": [_RELAX_CONSTRUCTS, _RELAX_OPERATORS],
        "T": [_TIR_STATEMENTS, _TIR_ARITHMETIC, _TIR_DEVICES],
    }.items()
    for text in texts
    for word in text.split()
)
#: Families that hold only element types, axes, or operators.
_FAMILIES = re.compile(
    r"T\.(b?float|u?int)\d\w*|T\.bool|T\.axis\.[A-Za-z]+|"
    r"R\.(nn|image|vision|grad|memory|builtin)\.[a-z]\w*|R\.vm\.(alloc_\w+|kill_object)|"
    r"Tx\.((cta|wg|warp)\.)?(add|copy|copy_async|fill|gemm)",
    re.ASCII,
)
#: What may follow a dot, on a value of the script's own.
ATTRIBUTES = frozenset(
    "access_ptr astype data elem_offset local reshape shape strides ty view vload vstore".split()  # noqa: SIM905
)
BUILTINS = frozenset(
    "abs bool float int len list max min pow range round slice sum tuple".split()  # noqa: SIM905
)
#: These give back what they are given.
IDENTITIES = frozenset({"I.meta_var", "T.meta_var", "T.bind", "T.Bind"})
#: These keep the strings in their shape, until they are made into a type.
TYPES = frozenset({"R.Tensor", "R.Shape"})


def canonical(name: str) -> str:
    """Return the dotted name, with `I`, `R` or `T` for its namespace."""
    if name == "tvm.script.ir_module":
        return "I.ir_module"
    return _ALIASES.sub(lambda match: _NAMESPACES[match[1]], name)


def is_member(name: str) -> bool:
    """Return whether a `canonical` name is on the allow-list."""
    return name in _MEMBERS or bool(_FAMILIES.fullmatch(name))
