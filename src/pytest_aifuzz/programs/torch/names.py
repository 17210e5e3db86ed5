"""The public names of torch's operators. Importing this imports torch."""

from __future__ import annotations

import functools
from contextlib import suppress
from typing import Any

import torch
from torch.overrides import resolve_name

from .template import allowed


@functools.cache
def public_names() -> dict[Any, str]:
    """Return the name of every public operator. One with several names has the first."""
    found: dict[Any, str] = {}
    spaces = (
        torch,
        torch.nn.functional,
        torch.linalg,
        torch.fft,
        torch.special,
        torch.masked,
        torch.Tensor,
        torch.nn,
    )
    for space in spaces:
        prefix = "torch.Tensor" if space is torch.Tensor else space.__name__
        for name in dir(space):
            with suppress(Exception):
                if allowed(f"{prefix}.{name}"):
                    found.setdefault(getattr(space, name), f"{prefix}.{name}")
    return found


def name_of(function: Any) -> str:
    """Return the public name of a function, method or property, or "" if it has none."""
    if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return f"torch.ops.{function}"
    return public_names().get(function) or (resolve_name(function) or "").removesuffix(".__get__")
