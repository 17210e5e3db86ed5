"""AMD's intrinsics, as the manuals of its instruction sets describe them. Approximations are computed exactly."""

from __future__ import annotations

import ml_dtypes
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
from .matrices import mfma, wmma
from .traps import NotModelled, Stop

#: The name of the buffer in which a kernel finds the size of its grid.
HIDDEN_ARGUMENTS = "hidden arguments"
#: Triton gives each buffer this length, and masks a thread by giving it an offset beyond that.
_BUFFER_BYTES = 2**31 - 2


def _make_resource(stop: Stop) -> None:
    if stop.immediate(1) or stop.immediate(2) != _BUFFER_BYTES:
        raise NotModelled("a buffer with a stride or a length")
    stop.give(stop.scalar(0))


def _in_buffer(stop: Stop, resource: int, offset: int) -> tuple[Array, Array]:
    """Return which threads access a buffer, and their addresses. The scalar offset is not checked against its length."""
    offsets = stop.vector(offset, np.uint32)[:, 0]
    active = offsets < _BUFFER_BYTES
    return active, (stop.scalar(resource) + offsets + stop.vector(offset + 1, np.uint32)[:, 0])[active]


def _read_buffer(stop: Stop, offset: int, size: int) -> Array:
    active, addresses = _in_buffer(stop, 0, offset)
    data = np.zeros((len(active), size), np.uint8)
    data[active] = stop.machine.global_memory.read(stop.threads[active], addresses, size)
    return data


def _store_in_buffer(stop: Stop) -> None:
    active, addresses = _in_buffer(stop, 1, 2)
    stop.machine.global_memory.write(stop.threads[active], addresses, stop.raw(0)[active])


def _update_buffer(stop: Stop, prefix: str, operation: str) -> None:
    active, addresses = _in_buffer(stop, 1, 2)
    values = stop.vector(0, f"u{stop.vector(0).itemsize}" if prefix == "u" else None)
    found = np.zeros_like(values)
    found[active] = stop.machine.global_memory.update(
        stop.threads[active], addresses, values[active], operation
    )
    stop.give_raw(found)


def _copy_to_shared(stop: Stop, source: str) -> None:
    """Start a copy in which the lanes of a warp write side by side, from one address on."""
    size, starts = stop.immediate(2), stop.scalar(1)
    same_warp = np.diff(stop.threads // stop.machine.warp_size) == 0
    if (
        size not in (4, 16)
        or stop.immediate(3 if source == "global" else 5)
        or np.diff(starts)[same_warp].any()
    ):
        raise NotModelled("this form of a copy to shared memory")
    if source == "global":
        data = stop.machine.global_memory.read(stop.threads, stop.scalar(0), size)
    else:
        data = _read_buffer(stop, 3, size)
    stop.machine.shared_memory.start_copy(stop.threads, starts + stop.lanes() * size, data)


def _read_transposed(stop: Stop, bits: str) -> None:
    """Each 16 lanes read the rows of a matrix that has 16 columns, and each lane gets one of the columns."""
    data = stop.machine.shared_memory.read(stop.threads, stop.scalar(0), 8).view(f"uint{bits}")
    stop.give_raw(data.reshape(-1, data.shape[1], 16).swapaxes(1, 2))


def _dpp_sources(control: int, lane: Array) -> Array:
    """Return the lane that each one reads in a data-parallel move, or -1 if there is none."""
    row, place, amount = lane & ~15, lane & 15, control & 15
    if control < 0x100:
        return (lane & ~3) | (control >> 2 * (lane & 3) & 3)
    within_row = {0x100: place + amount, 0x110: place - amount, 0x120: (place - amount) % 16}
    within_row |= {0x150: place * 0 + amount, 0x160: place ^ amount}
    if (source := within_row.get(control & ~15)) is not None:
        return np.where((source >= 0) & (source < 16), row + source, -1)
    others = {0x140: lane ^ 15, 0x141: lane ^ 7, 0x142: row - 1, 0x143: np.where(lane >= 32, 31, -1)}
    if control not in others:
        raise NotModelled(f"the data-parallel move {control:#x}")
    return others[control]


def _move_dpp(stop: Stop) -> None:
    lane = stop.lanes()
    sources = _dpp_sources(stop.immediate(2), lane)
    is_enabled = (stop.immediate(3) >> lane // 16) & (stop.immediate(4) >> lane % 16 // 4) & 1
    unmoved = stop.raw(0) * np.uint8(not stop.immediate(5))
    moved = np.where(sources[:, None] >= 0, stop.from_lanes(stop.raw(1), sources), unmoved)
    stop.give_raw(np.where(is_enabled[:, None], moved, stop.raw(0)))


def _permute_rows(stop: Stop, crosses: str) -> None:
    lane = stop.lanes()
    selectors = np.where(lane & 8, stop.scalar(3), stop.scalar(2)) >> 4 * (lane & 7) & 15
    stop.give_raw(stop.from_lanes(stop.raw(1), ((lane & ~15) ^ (16 if crosses else 0)) + selectors))


def _swap_rows(stop: Stop, width: str) -> None:
    """Swap the odd groups of lanes of one operand with the even groups of the other."""
    lane, one, other = stop.lanes(), stop.raw(0), stop.raw(1)
    is_odd, partner = (lane & int(width))[:, None], lane ^ int(width)
    stop.give_raw(
        np.where(is_odd, stop.from_lanes(other, partner), one),
        np.where(is_odd, other, stop.from_lanes(one, partner)),
    )


def _push_to_lanes(stop: Stop) -> None:
    result = np.zeros_like(stop.raw(1))
    result[stop.from_lanes(np.arange(len(result)), stop.scalar(0) >> 2)] = stop.raw(1)
    stop.give_raw(result)


def _swizzle(stop: Stop) -> None:
    lane, bits = stop.lanes(), stop.immediate(1)
    if bits >> 15:
        raise NotModelled("this form of ds_swizzle")
    stop.give_raw(
        stop.from_lanes(
            stop.raw(0), (lane & 32) | (((lane & bits & 31) | (bits >> 5 & 31)) ^ (bits >> 10 & 31))
        )
    )


def _count_lower_lanes(stop: Stop, half: str) -> None:
    lower = (1 << np.clip(stop.lanes() - 32 * (half == "hi"), 0, 32)) - 1
    stop.give(np.bitwise_count(stop.vector(0, np.uint32)[:, 0] & lower) + stop.scalar(1))


def _choose_bytes(stop: Stop) -> None:
    data = np.hstack([stop.raw(1), stop.raw(0)])
    choices = np.hstack([data, (data[:, 1::2] >> 7) * 255, data[:, :1] * 0, data[:, :1] | 255])
    stop.give_raw(np.take_along_axis(choices, np.minimum(stop.raw(2), 13).astype(int), axis=1))


def _short_dot(stop: Stop, dtype: type) -> None:
    x, y = (stop.vector(operand, dtype).astype(np.float64) for operand in (0, 1))
    stop.give((x * y).sum(axis=1) + stop.scalar(2))


def _give_hidden_arguments(stop: Stop) -> None:
    stop.give(np.full(len(stop.threads), stop.machine.global_memory.address_of(HIDDEN_ARGUMENTS)))


def _saturate_halves(stop: Stop) -> None:
    """Take the setting by which conversions saturate. The reference lets no result depend on an overflow."""
    if stop.immediate(0) != 1473:
        raise NotModelled("a change of the hardware's mode")


_SUFFIXES = r"(?:\.\w+)*"
#: Their names follow "llvm.amdgcn.".
AMD_INSTRUCTIONS: Instructions = {
    r"workitem\.id\.([xyz])": (THREAD, give_thread_id),
    r"workgroup\.id\.([xyz])": (THREAD, give_block_id),
    r"wave\.id": (
        THREAD,
        lambda stop: stop.give(stop.machine.thread_ids[stop.threads] // stop.machine.warp_size),
    ),
    r"implicitarg\.ptr": (THREAD, _give_hidden_arguments),
    r"s\.barrier(?:\.wait)?": (BLOCK, do_nothing),
    r"wave\.barrier": (WARP, do_nothing),
    r"s\.barrier\.signal|sched\..*|s\.setprio|s\.waitcnt|s\.wait\.dscnt|iglp\.opt": (THREAD, do_nothing),
    r"s\.setreg": (THREAD, _saturate_halves),
    rf"make\.buffer\.rsrc{_SUFFIXES}": (THREAD, _make_resource),
    r"raw\.ptr\.buffer\.load\.(?!lds)\w+": (
        THREAD,
        lambda stop: stop.give_raw(_read_buffer(stop, 1, stop.result_bytes())),
    ),
    r"raw\.ptr\.buffer\.store\.\w+": (THREAD, _store_in_buffer),
    r"raw\.ptr\.buffer\.atomic\.([usf]?)(add|max|min|and|or|xor)\.\w+": (THREAD, _update_buffer),
    r"(global|raw\.ptr\.buffer)\.load\.async\.lds": (THREAD, _copy_to_shared),
    "asyncmark": (THREAD, lambda stop: stop.machine.shared_memory.end_group(stop.threads)),
    r"wait\.asyncmark": (
        THREAD,
        lambda stop: stop.machine.shared_memory.wait(stop.threads, stop.immediate(0)),
    ),
    r"ds\.read\.tr(8|16)\.b64\.\w+": (WARP, _read_transposed),
    r"readfirstlane\.\w+": (WARP, lambda stop: stop.give_raw(stop.from_lanes(stop.raw(0), 0))),
    r"readlane\.\w+": (WARP, lambda stop: stop.give_raw(stop.from_lanes(stop.raw(0), stop.scalar(1)))),
    r"ds\.bpermute": (WARP, lambda stop: stop.give_raw(stop.from_lanes(stop.raw(1), stop.scalar(0) >> 2))),
    r"ds\.permute": (WARP, _push_to_lanes),
    r"ds\.swizzle": (WARP, _swizzle),
    r"update\.dpp\.\w+": (WARP, _move_dpp),
    r"permlane(x?)16\.[if]\d+": (WARP, _permute_rows),
    r"permlane(16|32)\.swap": (WARP, _swap_rows),
    r"ballot\.\w+": (WARP, give_ballot),
    r"mbcnt\.(lo|hi)": (THREAD, _count_lower_lanes),
    r"mfma\.\w+\.(16|32)x\1x(\d+)\.?(f16|bf16|f32|xf32|f64|i8)(?:\.1k)?": (WARP, mfma),
    rf"wmma\.[fi]32\.16x16x16\.(f16|bf16|iu8){_SUFFIXES}": (WARP, wmma),
    "perm": (THREAD, _choose_bytes),
    "fdot2": (THREAD, lambda stop: _short_dot(stop, np.float16)),
    r"fdot2\.f32\.bf16": (THREAD, lambda stop: _short_dot(stop, ml_dtypes.bfloat16)),
    "sdot4": (THREAD, lambda stop: _short_dot(stop, np.int8)),
    r"exp2\.\w+": computing(np.exp2),
    r"log\.\w+": computing(np.log2),
    r"sqrt\.\w+": computing(np.sqrt),
    r"rsq\.\w+": computing(lambda x: 1 / np.sqrt(x)),
    r"rcp\.\w+": computing(np.reciprocal),
    r"fmed3\.\w+": computing(lambda x, y, z: np.fmax(np.fmin(x, y), np.fmin(np.fmax(x, y), z))),
}
