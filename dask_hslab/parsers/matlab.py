"""MATLAB v7.3 files."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..cf.attributes import as_h5py_shows
from ..cf.conversion import Decoder
from ..cf.options import ValueOptions
from ..errors import RefusedError, near_matches
from ..manifest.model import Group, Variable
from ..manifest.mosaic import Mosaic
from ..manifest.tree import Location
from ..manifest.types import text_of

Reader: TypeAlias = Callable[[Variable], NDArray[Any]]  # reads all of a small dataset

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = {"double": "f8", "single": "f4", "logical": "?", "char": "U1", **{name: name for name in _INTEGERS}}
_ATTRIBUTES = ("MATLAB_class", "MATLAB_empty", "MATLAB_object_decode", "MATLAB_sparse")
_MOST_AXES = 32
_OTHER_TOOL = "read it with mat73 or pymatreader"


def find_variable(location: Location) -> tuple[Location, Variable | Group]:
    """Follow the fields of structs down to something that is no struct. A group is a sparse matrix."""
    tree, parts = location.tree, [part for part in location.name.replace(".", "/").split("/") if part]
    (info,) = tree.describe(["/"])
    path, whole, member = "", "file", "variable"
    while isinstance(info, Group) and (not path or _class_of(info) == "struct"):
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
        (info,) = tree.describe([path])
    if problem := _why_unreadable(info):
        raise RefusedError(f"{info.subject}: {problem}")
    if parts and isinstance(info, Group):
        raise RefusedError(f"{info.subject}: this is a sparse matrix, so it has no field {parts[0]!r}")
    if parts:
        raise KeyError(f"{info.subject}: this is a {_class_of(info)} array, so it has no field {parts[0]!r}")
    return Location(tree, path), info


def _class_of(info: Variable | Group) -> Any:
    return text_of(as_h5py_shows(info.attrs).get("MATLAB_class"))


def dense_variable(variable: Variable, read_whole: Reader) -> tuple[Variable, ValueOptions]:
    """Return the elements, whose axes are the reverse of MATLAB's, and how to decode them."""
    data = variable._replace(attrs={})
    if not variable.attrs.get("MATLAB_empty"):
        return data, value_options(variable, data)
    # An empty array stores its shape as its data, and that in MATLAB's order.
    sound = data.source.dtype.kind in "iu" and np.prod(data.source.shape) <= _MOST_AXES
    shape = read_whole(data).ravel().tolist() if sound else []
    if min(shape, default=1) != 0 or max(shape) >= 2**31:
        raise RefusedError(f"{data.subject}: it is marked MATLAB_empty, but does not hold an empty shape")
    return empty(tuple(shape[::-1]), np.dtype(_DTYPES[_class_of(variable)]), data.subject), ValueOptions()


def empty(shape: tuple[int, ...], dtype: np.dtype[Any], subject: str) -> Variable:
    return Variable((), Mosaic(shape, np.zeros((), dtype), []), {}, subject=subject)


def _why_unreadable(info: Variable | Group) -> str | None:
    kind, attributes = _class_of(info), as_h5py_shows(info.attrs)
    if "MATLAB_sparse" in attributes and isinstance(info, Group):
        return None
    if kind == "cell":
        return f"this is a MATLAB cell array; {_OTHER_TOOL}"
    if kind == "struct":
        return f"this is an empty MATLAB struct; {_OTHER_TOOL}"
    if kind is None and isinstance(info, Variable) and info.source.dtype.hasobject:
        return f"this is a field of a MATLAB struct array, which is stored as a cell is; {_OTHER_TOOL}"
    if kind is None:
        return "this has no MATLAB_class, so MATLAB did not write it; open it with from_hdf"
    if isinstance(info, Group) or "MATLAB_object_decode" in attributes or str(kind) not in _DTYPES:
        return (
            f"this is a MATLAB object of class {kind!r}; convert it to a plain array in MATLAB, or try mat-io"
        )
    return None


def value_options(variable: Variable | Group, data: Variable) -> ValueOptions:
    if (kind := str(_class_of(variable))) not in _DTYPES:
        raise RefusedError(f"{variable.subject}: a matrix cannot have the MATLAB_class {kind!r}")
    stored, dtype = data.source.dtype, np.dtype(_DTYPES[kind])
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
