"""The settings of Inductor that a program may ask for. All must keep values, and their names are stored in findings."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


def _passes(names: str) -> dict[str, Any]:
    return {name: {} for name in names.split()}


#: By name, entries of `torch._inductor.config`. A stored program has only names, since some options name a command.
SETTINGS: dict[str, dict[str, Any]] = {
    "freezing": {"freezing": True},
    "split and cat": {
        "pre_grad_fusion_options": _passes("""
            normalization_pass remove_split_with_size_one_pass merge_getitem_cat_pass merge_splits_pass
            mutate_cat_pass split_cat_pass unbind_stack_pass
        """)
    },
    "split and cat to slices": {
        "pre_grad_fusion_options": {
            **_passes("normalization_pass unbind_cat_to_view_pass split_stack_to_cats_pass"),
            **_passes("unbind_stack_to_slices_pass move_reshape_out_of_split_stack_pass"),
            "split_cat_to_slices_pass": {"threshold_to_cat": 2},
        }
    },
    "split and cat after autograd": {
        "post_grad_fusion_options": _passes("""
            normalization_aten_pass split_cat_aten_pass select_cat_aten_pass unbind_stack_aten_pass
            move_view_after_cat_aten_pass
        """)
    },
    "batch fusions": {
        "pre_grad_fusion_options": _passes("""
            batch_linear batch_linear_lhs batch_layernorm batch_tanh batch_sigmoid batch_relu batch_clamp
        """)
    },
    "batch fusions after autograd": {
        "post_grad_fusion_options": _passes("batch_aten_add batch_aten_sub batch_aten_mul batch_aten_relu")
    },
    "efficient conv-bn": {"efficient_conv_bn_eval_fx_passes": True},
    "256-bit vectors": {"cpp.simdlen": 256},
    "scalar tails": {"cpp.enable_loop_tail_vec": False},
    "no tiling heuristics": {"cpp.enable_tiling_heuristics": False},
    "short parallel loops": {"cpp.threads": 2, "cpp.min_chunk_size": 1},
    "dynamic threads": {"cpp.dynamic_threads": True, "cpp.min_chunk_size": 1},
    "aggressive fusion": {"aggressive_fusion": True},
    "memory planning": {"memory_planning": True},
    "no unrolled reductions": {"unroll_reductions_threshold": 1},
    "early buffers": {"realize_opcount_threshold": 2},
}


def options_of(names: Iterable[str]) -> dict[str, Any]:
    """Return the options that these settings stand for. Two lists of passes for one option are joined."""
    options: dict[str, Any] = {}
    for name in names:
        for key, value in SETTINGS[name].items():
            options[key] = options.get(key, {}) | value if isinstance(value, dict) else value
    return options
