"""MATLAB v7.3 files."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from ..cf.conversion import Decoder
from ..cf.options import ValueOptions
from ..errors import NotHDF5Error, RefusedError, near_matches
from ..hints import Settings, resolve_hints
from ..manifest.mosaic import Mosaic, everything
from ..manifest.tree import DatasetInfo, GroupInfo, Location, Tree
from ..manifest.types import text_of
from ..read.graph import to_dask
from ..read.joining import make_view
from ..read.sources import read
from ..read.sparse import SparseMatrix, sparse_matrix
from ..read.view import View
from .trees import locate_one

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = {"double": "f8", "single": "f4", "logical": "?", "char": "U1", **{name: name for name in _INTEGERS}}
_ATTRIBUTES = ("MATLAB_class", "MATLAB_empty", "MATLAB_object_decode", "MATLAB_sparse")
_MOST_AXES = 32
_OTHER_TOOL = "read it with mat73 or pymatreader"


def from_mat(
    path: Any,
    name: str,
    *,
    chunks: Any = "auto",
    select: Any = ...,
    hints: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> da.Array:
    """Open a numeric, logical or char variable of a MATLAB v7.3 file as a dask array.

    Its axes are as MATLAB shows them, and a sparse one has SciPy blocks.
    A struct's field is named `a/b` or `a.b`.
    The other arguments are those of `from_hdf`.
    """
    settings = resolve_hints(hints)
    try:
        tree, name = locate_one(path, name, settings, storage_options)
        parts = [part for part in name.replace(".", "/").split("/") if part]
        variable = _find_variable(tree, parts)
    except NotHDF5Error as error:
        advice = "" if "loadmat" in str(error) else "; for MAT files before version 7.3, use scipy.io.loadmat"
        raise NotHDF5Error(f"{error}{advice}") from None
    if isinstance(variable, GroupInfo):
        return (
            sparse_variable(Location(tree, "/".join(parts)), variable, settings).index(select).to_dask(chunks)
        )
    return to_dask(_dense_variable(variable, settings).transpose().index(select), chunks)


def _find_variable(tree: Tree, parts: list[str]) -> DatasetInfo | GroupInfo:
    """Follow the fields of structs down to something that is no struct."""
    (info,) = tree.describe(["/"], ())
    path, whole, member = "", "file", "variable"
    while isinstance(info, GroupInfo) and (not path or _class_of(info) == "struct"):
        # Names such as #refs# are MATLAB's own storage for cells and objects, so they are never suggested.
        names = [name for name in info.members if not name.startswith("#")]
        if not parts:
            raise RefusedError(f"{info.subject}: name a {member} of this {whole}{near_matches('', names)}")
        name, *parts = parts
        if name not in names:
            raise KeyError(
                f"{info.subject}: this {whole} has no {member} {name!r}{near_matches(name, names)}"
            )
        path, whole, member = f"{path}/{name}", "struct", "field"
        (info,) = tree.describe([path], _ATTRIBUTES)
    if problem := _why_unreadable(info):
        raise RefusedError(f"{info.subject}: {problem}")
    if parts and isinstance(info, GroupInfo):
        raise RefusedError(f"{info.subject}: this is a sparse matrix, so it has no field {parts[0]!r}")
    if parts:
        raise KeyError(f"{info.subject}: this is a {_class_of(info)} array, so it has no field {parts[0]!r}")
    return info


def _class_of(info: DatasetInfo | GroupInfo) -> Any:
    return text_of(info.attributes.get("MATLAB_class"))


def sparse_variable(location: Location, group: GroupInfo, settings: Settings) -> SparseMatrix:
    """Its group has the number of rows in `MATLAB_sparse`. A matrix of zeros has neither `data` nor `ir`."""
    if str(kind := _class_of(group)) not in _DTYPES:
        raise RefusedError(f"{group.subject}: a sparse matrix cannot have the MATLAB_class {kind!r}")

    if "jc" not in group.members:
        raise RefusedError(f"{group.subject}: this sparse matrix lacks its pointers, 'jc'")

    def member(name: str) -> DatasetInfo:
        if name in group.members:
            return Location(location.tree, f"{location.name}/{name}").dataset(())
        return DatasetInfo(Mosaic((0,), np.zeros((), np.uint8), []), group.subject, {})

    data = member("data")
    values = make_view([data], _options(data, np.dtype(_DTYPES[kind])), settings)
    indices, pointers = (make_view([member(name)], ValueOptions(), settings) for name in ("ir", "jc"))
    shape = [*np.ravel(group.attributes["MATLAB_sparse"]).tolist(), math.prod(pointers.shape) - 1]
    return sparse_matrix(group.subject, shape, False, values, indices, pointers, ascending=True)


def _dense_variable(variable: DatasetInfo, settings: Settings) -> View:
    kind, attributes, data = _class_of(variable), variable.attributes, variable._replace(attributes={})
    dtype = np.dtype(_DTYPES[kind])
    if attributes.get("MATLAB_empty"):
        return make_view([_empty(data, dtype, settings)], ValueOptions(), settings)
    return make_view([data], _options(data, dtype), settings)


def _why_unreadable(info: DatasetInfo | GroupInfo) -> str | None:
    kind, attributes = _class_of(info), info.attributes
    if "MATLAB_sparse" in attributes and isinstance(info, GroupInfo):
        return None
    if kind == "cell":
        return f"this is a MATLAB cell array; {_OTHER_TOOL}"
    if kind == "struct":
        return f"this is an empty MATLAB struct; {_OTHER_TOOL}"
    if kind is None and isinstance(info, DatasetInfo) and info.source.dtype.hasobject:
        return f"this is a field of a MATLAB struct array, which is stored as a cell is; {_OTHER_TOOL}"
    if kind is None:
        return "this has no MATLAB_class, so MATLAB did not write it; open it with from_hdf"
    if isinstance(info, GroupInfo) or "MATLAB_object_decode" in attributes or str(kind) not in _DTYPES:
        return (
            f"this is a MATLAB object of class {kind!r}; convert it to a plain array in MATLAB, or try mat-io"
        )
    return None


def _empty(data: DatasetInfo, dtype: np.dtype[Any], settings: Settings) -> DatasetInfo:
    """An empty array stores its shape as its data, and that in MATLAB's order."""
    source = data.source
    sound = source.dtype.kind in "iu" and np.prod(source.shape) <= _MOST_AXES
    shape = read(source, everything(source.shape), settings).ravel().tolist() if sound else []
    if min(shape, default=1) != 0 or max(shape) >= 2**31:
        raise RefusedError(f"{data.subject}: it is marked MATLAB_empty, but does not hold an empty shape")
    return data._replace(source=Mosaic(tuple(shape[::-1]), np.zeros((), dtype), []))


def _options(data: DatasetInfo, dtype: np.dtype[Any]) -> ValueOptions:
    stored = data.source.dtype
    if set(stored.names or ()) == {"real", "imag"} and dtype.kind in "iuf":
        return ValueOptions(decoder=_Complex(data.subject, np.dtype("c8" if dtype == "f4" else "c16")))
    if stored.kind == "c":
        return ValueOptions()
    if stored.kind not in ("u" if dtype.kind == "U" else "biuf"):
        raise RefusedError(f"{data.subject}: its MATLAB_class does not fit the stored type {stored}")
    if dtype.kind == "U":
        return ValueOptions(decoder=_Characters(data.subject))
    return ValueOptions(dtype=dtype, lossless=dtype.kind in "iu")


@dataclass(frozen=True)
class _Complex(Decoder):
    subject: str
    result: np.dtype[Any]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.result

    def __call__(self, stored: NDArray[Any]) -> NDArray[Any]:
        part = np.finfo(self.result).dtype
        if stored.dtype == np.dtype([("real", part), ("imag", part)]):
            return stored.view(self.result)
        for integers in (stored[name] for name in ("real", "imag") if stored.dtype[name].kind in "iu"):
            if integers.size and max(int(integers.max()), -int(integers.min())) > 2**53:
                raise RefusedError(f"{self.subject}: it holds complex integers too large for complex128")
        values = np.empty(stored.shape, self.result)
        values.real, values.imag = stored["real"], stored["imag"]
        return values


@dataclass(frozen=True)
class _Characters(Decoder):
    """One string of length 1 for each element, which in MATLAB is a UTF-16 code unit."""

    subject: str
    dtype = np.dtype("U1")

    def __call__(self, stored: NDArray[Any]) -> NDArray[Any]:
        if stored.size and int(stored.max()) > 0x10FFFF:
            raise RefusedError(f"{self.subject}: {stored.max()} is not a character")
        return stored.astype(np.uint32).view(self.dtype)
