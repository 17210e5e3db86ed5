"""How a kernel is compiled and launched. In a kernel's file this is the dictionary `LAUNCH`."""

from __future__ import annotations

import math
import re
from typing import Literal

import msgspec

from ...core.errors import InvalidProgram
from .targets import MAX_THREADS, TARGETS, warp_size
from .values import STORED_DTYPES

SCHEMA = 1
MAX_PROGRAMS = 1024
MAX_BUFFER_ELEMENTS = 2**22
#: Options of Triton's that a launch may give. Only AMD has the last three.
Option = Literal["enable_fp_fusion", "num_ctas", "kpack", "matrix_instr_nonkdim", "waves_per_eu"]
_BUFFER = re.compile(r"(\w+)\[([0-9]{1,9})\]")


class Launch(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, kw_only=True):
    """The arguments of a kernel, its grid, and the GPU and options that it is compiled for."""

    grid: tuple[int, ...]
    #: By parameter, the dtype and length of the buffer that it points to, as in "float32[100]".
    buffers: dict[str, str]
    #: The buffers that the kernel writes to.
    outputs: tuple[str, ...]
    #: The values of the other parameters.
    values: dict[str, bool | int | float] = {}
    #: One of `TARGETS`. Without one, `aifuzz check` tries all.
    target: str = ""
    num_warps: int = 4
    #: 0 stands for the target's default.
    num_stages: int = 0
    options: dict[Option, bool | int] = {}
    #: The buffers that start one element after an aligned address, as a slice does.
    unaligned: tuple[str, ...] = ()
    #: Compile as for buffers of more than 2 GB, which AMD's buffer instructions cannot address.
    huge_buffers: bool = False

    def buffer(self, name: str) -> tuple[str, int]:
        """Return the dtype and the length of a buffer."""
        match = _BUFFER.fullmatch(self.buffers[name])
        if not (match and match[1] in STORED_DTYPES and 0 < int(match[2]) <= MAX_BUFFER_ELEMENTS):
            raise InvalidProgram(
                f"the buffer {name} must be given like 'float32[100]', with at most {MAX_BUFFER_ELEMENTS:,} "
                f"elements of one of {', '.join(STORED_DTYPES)}"
            )
        return match[1], int(match[2])

    def check(self, parameters: list[str]) -> None:
        """Raise `InvalidProgram` unless this can launch a kernel with these parameters."""
        if sorted([*self.buffers, *self.values]) != sorted(parameters):
            raise InvalidProgram(f"buffers and values must name each parameter once: {', '.join(parameters)}")
        for name in self.buffers:
            self.buffer(name)
        if not self.outputs or not {*self.outputs, *self.unaligned} <= set(self.buffers):
            raise InvalidProgram("there must be an output, and outputs and unaligned must name buffers")
        if not (1 <= len(self.grid) <= 3 and min(self.grid) > 0 and math.prod(self.grid) <= MAX_PROGRAMS):
            raise InvalidProgram(
                f"the grid must have one to three extents, and 1 to {MAX_PROGRAMS:,} programs"
            )
        if self.target and self.target not in TARGETS:
            raise InvalidProgram(f"unknown target {self.target!r}; valid choices: {', '.join(TARGETS)}")
        if (
            self.num_warps not in (1, 2, 4, 8, 16, 32)
            or self.num_warps * warp_size(self.target) > MAX_THREADS
        ):
            raise InvalidProgram(f"num_warps must be a power of two, for at most {MAX_THREADS:,} threads")
        if not all(0 <= number <= 32 for number in (self.num_stages, *self.options.values())):
            raise InvalidProgram("num_stages and each option must be from 0 to 32")
