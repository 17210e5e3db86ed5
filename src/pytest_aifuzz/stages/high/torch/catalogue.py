"""The names that torch programs are made of. pytest reads them while it collects tests, so this imports no torch."""

from __future__ import annotations

import re

import msgspec

from ....programs.torch_programs.spelling import operator_of
from ...load.corpus import InstanceCorpus

DTYPE_WEIGHTS = {
    "float32": 9.0,
    "float64": 1.0,
    "float16": 1.5,
    "bfloat16": 1.5,
    "int64": 2.0,
    "int32": 1.5,
    "int16": 0.5,
    "int8": 1.2,
    "uint8": 1.5,
    "bool": 1.0,
}

#: By kind, the operators whose statements are written to fit the program. All others come from recorded instances.
KINDS = {
    kind: tuple(names.split())
    for kind, names in {
        "unary": "abs neg relu sigmoid tanh exp sin sign floor round square logical_not bitwise_not clamp",
        "binary": """
            add add sub mul mul div maximum minimum floor_divide remainder fmod pow lt gt eq ne ge logical_and
            logical_or bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift
        """,
        "selection": "where masked_fill",
        "cast": "to",
        "reduction": """
            sum sum mean amax amin max min argmax argmin prod any all var std logsumexp count_nonzero aminmax
        """,
        "scan": "cumsum cumprod softmax log_softmax",
        "view": """
            getitem getitem transpose t permute view reshape flatten unsqueeze squeeze expand select narrow diagonal
            unfold split chunk unbind
        """,
        "movement": "flip roll clone contiguous tril triu repeat pad cat stack",
        "lookup": "getitem index_select gather",
        "factory": "arange full zeros_like ones_like full_like",
        "product": "matmul",
        "update": "add_ sub_ mul_ copy_ copy_ fill_ zero_ neg_ clamp_ masked_fill_ relu_",
        "indexed write": """
            setitem setitem setitem index_put_ index_add_ index_copy_ index_fill_ scatter_ scatter_add_ scatter_reduce_
        """,
        "indexed copy": "index_put index_add scatter scatter_add scatter_reduce slice_scatter select_scatter",
    }.items()
}

#: Their results are random or unwritten, they show how memory is laid out, or they change a tensor's own shape.
_LEFT_OUT = re.compile(
    r"rand|bernoulli|multinomial|normal_?$|uniform|poisson$|cauchy|exponential_|geometric|dropout|rrelu|gumbel"
    r"|fractional|empty|as_strided|resize|lowrank|lobpcg|requires_grad|^_|^copy_?$"
)


def recorded_operators(corpus: InstanceCorpus) -> dict[str, list[str]]:
    """Return, by operator, the functions and methods that have instances. Layers have their functions among them."""
    found: dict[str, list[str]] = {}
    for target in corpus.counts:
        operator = operator_of(target)
        if target.rpartition(".")[0] != "torch.nn" and not _LEFT_OUT.search(operator):
            found.setdefault(operator, []).append(target)
    return found


#: By pattern, the passes of Inductor that it makes fire. Each has the function of its name in `patterns`.
PATTERNS: dict[str, tuple[str, ...]] = {
    "round_trip_of_casts": ("pointless_convert",),
    "round_trip_of_views": ("pointless_view_pair",),
    "round_trip_of_permutations": ("pointless_permute_pair",),
    "neutral_operand": ("constant_fold_uniform_value",),
    "operator_without_effect": ("remove_noop_ops",),
    "scatter_into_a_constant": ("scatter_upon_const_tensor",),
    "cumsum_of_a_constant": ("pointless_cumsum_replacement",),
    "cat_of_a_slice_of_a_cat": ("cat_slice_cat",),
    "cat_of_a_split": ("splitwithsizes_cat_replace",),
    "split_of_a_cat": ("cat_splitwithsizes_replace",),
    "product_with_a_bias": ("addmm",),
    "partial_and_whole_reduction": ("partial_reduction_pattern",),
    "write_to_a_temporary": ("reinplace_inplaceable_ops",),
    "scaled_softmax": ("mul_softmax_pattern", "div_softmax_pattern"),
    "attention": ("sfdp_pattern_1", "sfdp_pattern_2"),
    "attention_with_a_bias": ("sfdp_pattern_5",),
    "attention_of_permuted_heads": ("sfdp_pattern_11",),
    "split_of_a_split": ("merge_splits",),
    "squeezed_parts": ("merge_split_squeeze",),
    "parts_joined_again": ("simplify_split_cat",),
    "some_parts_joined": ("mutate_cat_node", "merge_getitem_cat"),
    "rows_stacked_again": ("merge_unbind_stack",),
    "parts_among_others": ("split_cat_to_slices",),
    "parts_stacked_with_others": ("split_stack_to_cats",),
    "rows_joined_with_others": ("unbind_cat_to_view",),
    "selected_rows_joined": ("merge_select_cat_aten",),
    "batch_of_activations": ("group_batch_fusion_passes",),
    "batch_of_linear_layers": ("group_batch_fusion_passes",),
    "convolution_and_batch_norm": ("binary_folding",),
    "convolution_and_a_constant": ("binary_folding",),
    "convolution_and_activation": ("unary_fusion", "hardtanh_fusion", "leaky_relu_fusion"),
    "convolution_and_residual": ("binary_unary_maybe_inplace_fusion",),
    "batch_norm_folded_while_running": ("efficient_conv_bn_eval_graph_transform_inlined",),
    "linear_layers_of_one_input": ("weight_pack",),
    "producer_and_consumer": ("vertical_fusion",),
    "readers_of_one_tensor": ("horizontal_fusion",),
    "normalised_rows": ("outer_loop_fusion",),
    "transposed_operand": ("tiling",),
}


class Request(msgspec.Struct, frozen=True, kw_only=True):
    """What the generator asks the helper process for. An empty tuple allows everything."""

    #: Where `aifuzz mine` has saved more instances, or "".
    directory: str
    ops: tuple[str, ...]
    dtypes: tuple[str, ...]
    passes: tuple[str, ...]
    #: An operator that the program must have, or "".
    focus: str
    #: It goes to `torch.compile`. An exporter cannot express gradients, several calls, or Inductor's settings.
    is_compiled: bool
    #: How many statements it has, or 0 for the usual number.
    length: int = 0
    may_stray: bool = True
    #: For a small program that is aimed at a pass: its operators in order, and numbers for its scalars.
    chain: tuple[str, ...] = ()
    numbers: tuple[float, ...] = ()
