"""The GPUs that kernels are compiled for."""

#: By target, the bytes of shared memory that one block can have.
SHARED_MEMORY = {
    "cuda:80": 163 * 1024,
    "cuda:89": 99 * 1024,
    "cuda:90": 227 * 1024,
    "cuda:100": 227 * 1024,
    "cuda:120": 99 * 1024,
    "hip:gfx90a": 64 * 1024,
    "hip:gfx942": 64 * 1024,
    "hip:gfx950": 160 * 1024,
    "hip:gfx1100": 64 * 1024,
    "hip:gfx1201": 64 * 1024,
}
TARGETS = tuple(SHARED_MEMORY)
MAX_THREADS = 1024


def warp_size(target: str) -> int:
    return 64 if target.startswith("hip:gfx9") else 32


def is_amd(target: str) -> bool:
    return target.startswith("hip")
