"""Branch coverage of libraries that were built with `gcc --coverage`.

The counters are read where they are, in memory. Writing `.gcda` files would take seconds for each case, and
would mix our runs into the user's own figures.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from itertools import count

import numpy as np

from .libraries import LoadedLibraries, SharedLibrary, memory

#: Offsets in libgcov's `gcov_master`, `gcov_info` and `gcov_fn_info`.
_ROOT, _NEXT, _MERGERS, _ARCS = 8, 8, 32, 24
_MAX_KINDS = 16


def _word(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def _number(address: int) -> int:
    return ctypes.c_uint32.from_address(address).value


def _first_file(library: SharedLibrary) -> int:
    """Return the address of a library's first `gcov_info`, or 0. Hidden symbols are found unless it is stripped."""
    root = library.address_of("__gcov_root")
    if root is None and (master := library.address_of("__gcov_master")):
        root = _word(master + _ROOT)
    return _word(root) if root else 0


def _arcs(file: int) -> Iterator[range]:
    """Yield, for each function of one object file, the addresses of its counters."""
    # A pointer or a null for each kind of counter, whose number depends on GCC's release, then a small number.
    end = next(
        place
        for place in count(file + _MERGERS, 8)
        if 0 < _word(place) < 2**32 or place > file + 8 * _MAX_KINDS
    )
    if _word(file + _MERGERS) and _word(end) < 2**32:
        for function in memory(_word(end + 8), _number(end), "i8").tolist():
            # The linker keeps one copy of an inline function, and that names the file it came from.
            if function and _word(function) == file:
                first = _word(function + _ARCS + 8)
                yield range(first, first + 8 * _number(function + _ARCS), 8)


class _Table:
    """The counters of one library, and the indices of those that are still zero."""

    def __init__(self, library: SharedLibrary, addresses: list[int]) -> None:
        self.name = library.name
        self.waiting = (np.unique(addresses) - min(addresses)) // 8
        self.counters = memory(min(addresses), int(self.waiting[-1]) + 1, "i8")


class GcovProbe:
    """Reports the counters of gcov that have left zero."""

    def __init__(self, libraries: LoadedLibraries) -> None:
        self._libraries = libraries
        self._known = 0
        self._tables: list[_Table] = []

    def arm(self) -> None:
        self._adopt()

    def disarm(self) -> None:
        """Do nothing, since the counters are the build's own, and only read."""

    def collect(self) -> dict[str, list[int]]:
        self._adopt()
        if not self._tables:
            raise OSError("no library of the compiler was built with gcc --coverage")
        reached = {}
        for table in self._tables:
            hit = table.counters[table.waiting] != 0
            reached[table.name], table.waiting = table.waiting[hit].tolist(), table.waiting[~hit]
        return reached

    def _adopt(self) -> None:
        """Find the counters of the libraries that have been loaded since the last call."""
        libraries = self._libraries.loaded()
        for library in libraries[self._known :]:
            addresses, file = [], _first_file(library)
            while file:
                addresses += [address for arcs in _arcs(file) for address in arcs]
                file = _word(file + _NEXT)
            if addresses:
                self._tables.append(_Table(library, addresses))
        self._known = len(libraries)
