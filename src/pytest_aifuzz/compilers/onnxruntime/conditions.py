"""The session options that must keep values, as conditions of the production pipeline."""

from __future__ import annotations

from typing import Any

from ...core.pipeline import THREADS, USUAL_CONDITIONS, Condition

#: Unlike two, three threads seldom get equal shares of a tensor.
_THREADS = 3
#: By condition, the attribute or the configuration entry of `SessionOptions`, and its value.
_OPTIONS: dict[str, tuple[str, Any]] = {
    "no memory pattern": ("enable_mem_pattern", False),
    "no arena": ("enable_cpu_mem_arena", False),
    "no memory reuse": ("enable_mem_reuse", False),
    "parallel execution": ("execution_mode", "ORT_PARALLEL"),
    "priority order": ("execution_order", "PRIORITY_BASED"),
    "no prepacking": ("session.disable_prepacking", "1"),
    "dynamic blocks": ("session.dynamic_block_base", "4"),
    "initializers outside the arena": ("session.use_device_allocator_for_initializers", "1"),
}
CONDITIONS = {
    **{
        name: Condition(f"with {key}={value}", "the default", share=0.15)
        for name, (key, value) in _OPTIONS.items()
    },
    **USUAL_CONDITIONS,
}


def tuning_for(conditions: tuple[str, ...]) -> dict[str, Any]:
    """Return the session options that these conditions stand for, as `driver.tuned` takes them."""
    tuning = dict(_OPTIONS[name] for name in conditions if name in _OPTIONS)
    if THREADS in conditions:
        # On a busy machine a spinning thread waits for its turn, while a woken one runs at once and so meets the others.
        tuning |= {"intra_op_num_threads": _THREADS, "session.intra_op.allow_spinning": "0"}
    if "parallel execution" in conditions:
        tuning |= {"inter_op_num_threads": 2, "session.inter_op.allow_spinning": "0"}
    return tuning
