"""The calls into torch that compile nothing. See `DrivenBackend` for what a driver may import."""

from __future__ import annotations


def load() -> dict[str, str]:
    import torch

    return {"torch": str(torch.__version__)}
