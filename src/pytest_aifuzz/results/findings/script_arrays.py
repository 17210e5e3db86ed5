"""Writes the arrays of a short script, and the lines that compare an output with the expected one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ...core.arrays import npz_bytes, npz_key
from ...core.case import Array

#: Arrays with more elements than this in all are read from a file.
_SPELT_ELEMENTS = 64
_LINE_WIDTH = 110


class ScriptArrays:
    """Gives expressions for arrays, and gathers the files that those read."""

    def __init__(self) -> None:
        #: By name, the contents of the files.
        self.files: dict[str, bytes] = {}
        #: Some array has a dtype that NumPy knows only once ml_dtypes is imported.
        self.needs_ml_dtypes = False

    def dictionary(self, variable: str, arrays: Mapping[str, Array], stem: str) -> str:
        """Return the statement that assigns the arrays by name. If they are large, they are in `STEM.npz`."""
        is_large = sum(x.size for x in arrays.values()) > _SPELT_ELEMENTS
        if is_large and all(_is_stored_as_it_is(name, x) for name, x in arrays.items()):
            self.files[f"{stem}.npz"] = npz_bytes(arrays)
            return f"{variable} = dict(np.load('{stem}.npz'))"
        entries = [
            f"{name!r}: {self._loaded(arrays, name, stem) if is_large else self._spelt(x)}"
            for name, x in arrays.items()
        ]
        line = f"{variable} = {{{', '.join(entries)}}}"
        if len(line) <= _LINE_WIDTH or len(entries) == 1:
            return line
        return "\n".join([f"{variable} = {{", *(f"    {entry}," for entry in entries), "}"])

    def one_of(self, arrays: Mapping[str, Array], name: str, stem: str) -> str:
        """Return an expression for one of the arrays. If it is large, all of them are in `STEM.npz`."""
        if arrays[name].size > _SPELT_ELEMENTS:
            return self._loaded(arrays, name, stem)
        return self._spelt(arrays[name])

    def _spelt(self, array: Array) -> str:
        self.needs_ml_dtypes |= _is_of_ml_dtypes(array)
        if array.size == 0:
            return f"np.empty({array.shape!r}, {array.dtype.name!r})"
        dtype = "object" if array.dtype.kind in "OU" else array.dtype.name
        return f"np.array({_nested(array)}, {dtype!r})"

    def _loaded(self, arrays: Mapping[str, Array], name: str, stem: str) -> str:
        self.files[f"{stem}.npz"] = npz_bytes(arrays)
        array, loaded = arrays[name], f"np.load('{stem}.npz')[{npz_key(name)!r}]"
        if array.dtype.hasobject:
            return f"{loaded}.astype(object)"
        self.needs_ml_dtypes |= _is_of_ml_dtypes(array)
        return f"{loaded}.view({array.dtype.name!r})" if _is_of_ml_dtypes(array) else loaded


def _is_of_ml_dtypes(array: Array) -> bool:
    return array.dtype.isbuiltin == 2


def _is_stored_as_it_is(name: str, array: Array) -> bool:
    return npz_key(name) == name and not array.dtype.hasobject and not _is_of_ml_dtypes(array)


def _nested(array: Array) -> str:
    """Return the elements as nested lists. `str` gives the shortest digits that read back as the same value."""
    if array.ndim:
        return f"[{', '.join(_nested(array[index, ...]) for index in range(len(array)))}]"
    if array.dtype.kind in "OU":
        return repr(str(array[()]))
    if array.dtype.kind == "c":
        return f"complex({_nested(array.real)}, {_nested(array.imag)})"
    text = str(array[()])
    return "-0.0" if text == "-0" else text.replace("inf", "np.inf").replace("nan", "np.nan")


def comparison(
    arrays: ScriptArrays,
    expected: Mapping[str, Array],
    tolerances: Sequence[Array],
    name: str,
    actual: Array | None,
) -> tuple[list[str], list[str]]:
    """Return the lines that define what the output `name` must be, and those that raise an error unless it is.

    `actual` is the wrong output, if that is at hand. The check is then the plainest one that it fails.
    """
    index, want = list(expected).index(name), expected[name]
    output, tolerance = f"outputs[{index}]", np.broadcast_to(tolerances[index], want.shape)
    if actual is not None and actual.shape != want.shape:
        return [], [f"assert {output}.shape == {want.shape!r}, {output}.shape"]
    if actual is not None and actual.dtype != want.dtype and want.dtype.kind not in "OU":
        return [], [f"assert {output}.dtype.name == {want.dtype.name!r}, {output}.dtype"]
    definitions = [f"expected = {arrays.one_of(expected, name, 'expected')}"]
    if want.dtype.kind in "OU":
        return definitions, [f"np.testing.assert_array_equal({output}, expected)"]
    pair = (
        f"{output}.astype(float), expected.astype(float)" if _is_of_ml_dtypes(want) else f"{output}, expected"
    )
    if not tolerance.any():
        return definitions, [f"np.testing.assert_array_equal({pair}, strict=True)"]
    # It is rounded up, so that no right result fails.
    widest = float(f"{float(tolerance.max()) * 1.1:.2g}")
    is_uniform = tolerance.min() == tolerance.max()
    if np.isfinite(widest) and (is_uniform if actual is None else _is_further_off(actual, want, widest)):
        return definitions, [f"np.testing.assert_allclose({pair}, rtol=0, atol={widest!r}, strict=True)"]
    allowed = arrays.one_of(dict(zip(expected, tolerances, strict=True)), name, "tolerance")
    return [*definitions, f"tolerance = {allowed}  # It is infinite where any value will do."], [
        f"assert ({output}.shape, {output}.dtype) == (expected.shape, expected.dtype)",
        f"close = np.isclose({pair}, 0, np.nan_to_num(tolerance), equal_nan=True)",
        f"assert np.all(close | np.isinf(tolerance)), ({output}, expected)",
    ]


def _is_further_off(actual: Array, expected: Array, tolerance: float) -> bool:
    with np.errstate(all="ignore"):
        return not np.allclose(actual.astype(complex), expected.astype(complex), 0, tolerance, equal_nan=True)
