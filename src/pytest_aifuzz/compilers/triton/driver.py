"""The calls into Triton that compile nothing. See `DrivenBackend` for what a driver may import."""

from __future__ import annotations

import os
from importlib import util


def load() -> dict[str, str]:
    import llvmlite
    import triton

    return {"triton": str(triton.__version__), "llvmlite": str(llvmlite.__version__)}


def has_gpu() -> bool:
    """Say whether there is a GPU, and a torch through which Triton can use it. This does not start its driver."""
    if not (any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd"))) and util.find_spec("torch")):
        return False
    import torch

    return bool(torch.cuda.device_count())
