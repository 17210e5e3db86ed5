"""NVIDIA's intrinsics, as the manual of PTX describes them. Approximations are computed exactly."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....core.case import Array
from .common import (
    BLOCK,
    THREAD,
    WARP,
    Instructions,
    computing,
    do_nothing,
    give_ballot,
    give_block_id,
    give_thread_id,
)
from .memory import ATOMIC_OPERATIONS
from .traps import NotModelled, Stop


def _require_all_lanes(stop: Stop, operand: int) -> None:
    if stop.immediate(operand) != -1:
        raise NotModelled(f"{stop.trap.name} for a part of a warp")


def _shuffle(stop: Stop, mode: str) -> None:
    _require_all_lanes(stop, 0)
    lane, distance, bounds = stop.lanes(), stop.scalar(2) & 31, stop.scalar(3)
    segment = bounds >> 8 & 31
    last = (lane & segment) | (bounds & 31 & ~segment)
    source = {
        "up": lane - distance,
        "down": lane + distance,
        "bfly": lane ^ distance,
        "idx": (lane & segment) | (distance & ~segment),
    }[mode]
    is_valid = source >= last if mode == "up" else source <= last
    stop.give_raw(stop.from_lanes(stop.raw(1), np.where(is_valid, source, lane)))


def _reduce_warp(stop: Stop, prefix: str, operation: str) -> None:
    _require_all_lanes(stop, 1)
    values = stop.by_warp(stop.vector(0, np.uint32 if prefix == "u" else None))
    operate: Any = (
        {"max": np.fmax, "min": np.fmin}[operation] if prefix == "f" else ATOMIC_OPERATIONS[operation]
    )
    stop.give_raw(np.repeat(operate.reduce(values, axis=1, dtype=values.dtype), 32))


def _matrix_rows(stop: Stop, count: int) -> Array:
    """Mark the threads that give the address of a row: eight lanes for each matrix."""
    return stop.lanes() < 8 * count


def _load_matrices(stop: Stop, count: str, transposes: str) -> None:
    rows = _matrix_rows(stop, int(count))
    data = stop.machine.shared_memory.read(stop.threads[rows], stop.scalar(0)[rows], 16)
    matrices = data.view(np.uint16).reshape(-1, int(count), 8, 8)
    stop.give_raw(*(matrices.swapaxes(2, 3) if transposes else matrices).swapaxes(0, 1))


def _store_matrices(stop: Stop, count: str, transposes: str) -> None:
    rows = _matrix_rows(stop, int(count))
    matrices = np.stack(
        [stop.vector(1 + index, np.uint16).reshape(-1, 8, 8) for index in range(int(count))], axis=1
    )
    data = (
        np.ascontiguousarray(matrices.swapaxes(2, 3) if transposes else matrices)
        .reshape(-1, 8)
        .view(np.uint8)
    )
    stop.machine.shared_memory.write(stop.threads[rows], stop.scalar(0)[rows], data)


def _permute_bytes(stop: Stop) -> None:
    selectors = stop.vector(2) >> np.arange(0, 16, 4)
    chosen = np.take_along_axis(np.hstack([stop.raw(0), stop.raw(1)]), selectors & 7, axis=1)
    stop.give_raw(np.where(selectors & 8, (chosen >> 7) * 255, chosen).astype(np.uint8))


def _multiply_high(stop: Stop) -> None:
    stop.give(stop.vector(0, np.uint32).astype(np.uint64) * stop.vector(1, np.uint32) >> np.uint64(32))


def _wait_for_block(stop: Stop) -> None:
    if stop.immediate(0):
        raise NotModelled("named barriers")


def _give_grid(stop: Stop, axis: str) -> None:
    stop.give(np.full(len(stop.threads), stop.machine.grid["xyz".index(axis)]))


_FLOAT_SUFFIX = r"(?:\.ftz)?\.(?:f|d|f32|f64)"
#: Their names follow "llvm.nvvm.".
NVIDIA_INSTRUCTIONS: Instructions = {
    r"read\.ptx\.sreg\.tid\.([xyz])": (THREAD, give_thread_id),
    r"read\.ptx\.sreg\.ctaid\.([xyz])": (THREAD, give_block_id),
    r"read\.ptx\.sreg\.nctaid\.([xyz])": (THREAD, _give_grid),
    r"read\.ptx\.sreg\.laneid": (THREAD, lambda stop: stop.give(stop.lanes())),
    r"barrier\.cta\.sync\.(?:aligned\.)?all": (BLOCK, _wait_for_block),
    r"bar\.warp\.sync": (WARP, do_nothing),
    r"membar\.\w+|fence\.proxy\.async.*": (THREAD, do_nothing),
    r"shfl\.sync\.(up|down|bfly|idx)\.[if]32": (WARP, _shuffle),
    r"redux\.sync\.([uf]?)(add|max|min|and|or|xor)": (WARP, _reduce_warp),
    r"vote\.ballot\.sync": (WARP, give_ballot),
    r"ldmatrix\.sync\.aligned\.m8n8\.x(\d)(\.trans)?\.b16\.p3": (WARP, _load_matrices),
    r"stmatrix\.sync\.aligned\.m8n8\.x(\d)(\.trans)?\.b16\.p3": (WARP, _store_matrices),
    r"cp\.async\.commit\.group": (THREAD, lambda stop: stop.machine.shared_memory.end_group(stop.threads)),
    r"cp\.async\.wait\.group": (
        THREAD,
        lambda stop: stop.machine.shared_memory.wait(stop.threads, stop.immediate(0)),
    ),
    "prmt": (THREAD, _permute_bytes),
    r"mulhi\.ui": (THREAD, _multiply_high),
    r"d2i\.(lo|hi)": (THREAD, lambda stop, half: stop.give(stop.vector(0, np.int32)[:, int(half == "hi")])),
    r"lohi\.i2d": (THREAD, lambda stop: stop.give_raw(np.hstack([stop.raw(0), stop.raw(1)]))),
    r"[fd]2i\.rn(?:\.ftz)?": computing(np.rint),
    r"div\.full(?:\.ftz)?": computing(np.divide),
    rf"div\.(?:approx|rn){_FLOAT_SUFFIX}": computing(np.divide),
    rf"ex2\.approx{_FLOAT_SUFFIX}": computing(np.exp2),
    rf"lg2\.approx{_FLOAT_SUFFIX}": computing(np.log2),
    rf"rcp\.(?:approx|rn){_FLOAT_SUFFIX}": computing(np.reciprocal),
    rf"sqrt(?:\.approx|\.rn)?{_FLOAT_SUFFIX}": computing(np.sqrt),
    rf"rsqrt\.approx{_FLOAT_SUFFIX}": computing(lambda x: 1 / np.sqrt(x)),
    rf"add\.rn{_FLOAT_SUFFIX}": computing(np.add),
    rf"mul\.rn{_FLOAT_SUFFIX}": computing(np.multiply),
    rf"fma\.rn{_FLOAT_SUFFIX}": computing(lambda x, y, z: x * y + z),
    rf"fabs{_FLOAT_SUFFIX}": computing(np.abs),
    rf"floor{_FLOAT_SUFFIX}": computing(np.floor),
    rf"ceil{_FLOAT_SUFFIX}": computing(np.ceil),
    rf"round{_FLOAT_SUFFIX}": computing(np.rint),
    r"fmin\.xorsign\.abs\.\w+": computing(
        lambda x, y: np.copysign(np.fmin(abs(x), abs(y)), x) * np.copysign(1, y)
    ),
}
