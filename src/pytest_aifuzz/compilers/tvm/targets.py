"""Chooses the target that a case is built for."""

from __future__ import annotations

from typing import Any

from ...core.run_options import RunOptions


def target_for(target: str, run_options: RunOptions) -> Any:
    """Return the target, for fast settings without LLVM's optimiser, which takes most of a build's time.

    What fails without the optimiser is confirmed with it.
    """
    return {"kind": "llvm", "opt-level": 0} if run_options.fast_settings and target == "llvm" else target
