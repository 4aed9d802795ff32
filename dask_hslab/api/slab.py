"""`Slab`: the public face of a view."""

from __future__ import annotations

import html
import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..kernel.filters import filter_name
from ..manifest.dataset import StoredDataset
from ..read.recent import RecentCells
from ..read.view import View
from ..selection.box import Box
from ..selection.selection import order_of_axes

if TYPE_CHECKING:  # these are slow to import, and a plain read needs neither
    import dask.array as da

    from .plan import Plan


def _operator(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a method that applies `function` to the values of its operands."""
    return lambda *operands: function(*_read_among(operands))


def _operators(function: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return the methods for a Slab on the left of an operator, and on the right."""
    return _operator(function), _operator(lambda right, left: function(left, right))


def _read_among(operands: tuple[Any, ...]) -> list[Any]:
    """Replace each Slab by its values, which beside a dask array are lazy too."""
    dask_array = sys.modules.get("dask.array")  # until it is imported, there can be no such array
    read: Callable[[Slab], Any] = Slab.read
    if dask_array is not None and any(isinstance(operand, dask_array.Array) for operand in operands):
        read = Slab.to_dask
    return [read(operand) if isinstance(operand, Slab) else operand for operand in operands]


def _method(name: str) -> Callable[..., Any]:
    """NumPy's function of this name calls the method. Without one, it would ignore a mask."""

    def method(slab: Slab, *arguments: Any, **options: Any) -> Any:
        return getattr(slab.read(), name)(*arguments, **options)

    method.__name__ = name
    method.__doc__ = f"Read the values, and return their `{name}`. The arguments are NumPy's."
    return method


def _conversion(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy refuses to make one number of several elements, and needs no values for that."""

    def convert(slab: Slab, *arguments: Any) -> Any:
        blank = np.broadcast_to(np.zeros((), slab.dtype), slab.shape)
        if blank.size > 1:
            return function(blank, *arguments)
        return function(slab.read(), *arguments)

    return convert


class Slab:
    """A lazy selection from a dataset. Made by `open_array`, and by looking up an array in a `Group`.

    Indexing and transposing give a new Slab, and read nothing. Each axis takes an integer, a slice of any
    step, a `MultiBlockSlice`, integers in any order, a boolean vector or `...`, and axes are indexed
    independently. A name, or a list of names, selects fields of records.

    Operators, `in`, NumPy's functions and conversions to numbers read the values, and give what the array
    from `read` would. With a dask array as the other operand, the result is a dask array. `np.asarray`, like
    NumPy's other functions, sees NaN for missing floats, and refuses missing elements of other types.

    A Slab is immutable and pickles. Like an array, it is not hashable. It keeps the storage chunks that it
    decoded last, so a loop of small reads does not decode them again. In a notebook it shows its shape, type,
    storage chunks, filters and reader.

    Examples
    --------
    >>> hs.to_hdf("ramp.h5", "x", np.arange(6).reshape(2, 3))
    >>> ramp = hs.open_array("ramp.h5", "x")
    >>> ramp.T[::-1, 1].read()
    array([5, 4, 3])
    >>> ramp[1] == 4
    array([False,  True, False])
    """

    # It shows `_box` of `_base`, or without a box all of it.
    __slots__ = ("_attributes", "_base", "_box", "_recent")

    def __init__(self, view: View, attributes: Mapping[str, Any]) -> None:
        self._base = view
        self._attributes = attributes
        self._recent = RecentCells(view)
        self._box: Box | None = None
        if view.selection.is_everything(view.source.shape):
            self._box = Box.everything(view.shape)

    def _derived(self, base: View, box: Box | None = None) -> Slab:
        """Return a selection that shares the kept chunks."""
        if base.source is not self._base.source:
            return Slab(base, self._attributes)
        slab = object.__new__(Slab)
        slab._base = base
        slab._box = box
        slab._attributes = self._attributes
        slab._recent = self._recent
        return slab

    def __reduce__(self) -> tuple[Any, ...]:
        return Slab, (self._view, self._attributes)

    @property
    def _view(self) -> View:
        if self._box is None or self._box.shape == self._base.shape:
            return self._base
        return self._base.index(self._box.key)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array that `read` returns."""
        return (self._box or self._base).shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values that `read` returns, after any unpacking and casting."""
        return self._base.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of the array that `read` returns, in bytes."""
        return self.size * self.dtype.itemsize

    @property
    def storage_chunks(self) -> tuple[int, ...] | None:
        """The shape of the chunks in the file, as in h5py. None if there are none, or if the files differ."""
        shapes = {leaf.chunks for leaf in self._base.source.leaves}
        return shapes.pop() if len(shapes) == 1 else None

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The dataset's attributes as stored, without references. Of several files, the first's."""
        return MappingProxyType(deepcopy(dict(self._attributes)))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a Slab without axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Slab]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Slab:
        """Select on each axis independently, or select fields of records by name. Nothing is read."""
        if self._box:
            box = self._box.index(key)
            if box:
                return self._derived(self._base, box)
        return self._derived(self._view.index(key))

    @property
    def T(self) -> Slab:
        """The Slab with its axes reversed."""
        return self.transpose()

    def transpose(self, *axes: Any) -> Slab:
        """Permute the axes. Nothing is read.

        Parameters
        ----------
        *axes : ints, or a tuple of them
            The new order, as in NumPy. By default the axes are reversed.

        Returns
        -------
        Slab

        Examples
        --------
        >>> hs.to_hdf("cube.h5", "x", np.zeros((2, 3, 4)))
        >>> hs.open_array("cube.h5", "x").transpose(1, 2, 0).shape
        (3, 4, 2)
        """
        return self._derived(self._view.transpose(order_of_axes(axes)))

    @property
    def vindex(self) -> PointIndexer:
        """Select points, as with dask's `vindex`, and give a Slab of them. Their axes come first.

        Examples
        --------
        >>> hs.to_hdf("ramp.h5", "x", np.arange(6).reshape(2, 3))
        >>> hs.open_array("ramp.h5", "x").vindex[[0, 1], [2, 0]].read()
        array([2, 3])
        """
        return PointIndexer(self._view, self._attributes)

    def read(self, out: NDArray[Any] | None = None) -> Any:
        """Read the selection, on as many threads as dask's `num_workers`; by default on all cores.

        Parameters
        ----------
        out : numpy.ndarray, optional
            An array to fill, with the Slab's shape and dtype. With `mask=True` it is a masked array.

        Returns
        -------
        numpy.ndarray
            A new array, or `out`. As in h5py, a single string or sequence of variable length is returned
            itself.

        Examples
        --------
        >>> hs.to_hdf("ramp.h5", "x", np.arange(6.0))
        >>> hs.open_array("ramp.h5", "x")[::2].read(out=np.empty(3))
        array([0., 2., 4.])
        """
        if out is not None:
            self._check_out(out)
        values = self._read_array(out)
        if values.ndim == 0 and out is None and values.dtype.kind == "O":
            return values[()]
        return values

    def _read_array(self, out: NDArray[Any] | None = None) -> NDArray[Any]:
        values = self._recent.read(self._base, self._box)
        if values is None:
            return self._view.read(out)
        if out is None:
            return values
        out[...] = values
        return out

    def _check_out(self, out: Any) -> None:
        view = self._view
        subject = view.subject
        if not isinstance(out, np.ndarray):
            raise TypeError(f"{subject}: out is a NumPy array, not {type(out).__name__}")
        if (out.shape, out.dtype) != (view.shape, view.dtype):
            raise ValueError(
                f"{subject}: out is {out.shape} {out.dtype}, and {self.shape} {self.dtype} is needed"
            )
        if not out.flags.writeable:
            raise ValueError(f"{subject}: out is read-only")
        if view.conversion.mask is True and not np.ma.isMaskedArray(out):
            raise TypeError(f'{subject}: with mask=True, out is a masked array; or use mask="nan"')

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("reading a Slab makes a new array")
        values = self._read_array()
        if not np.ma.is_masked(values):
            return np.asarray(values, dtype)
        if np.dtype(self.dtype if dtype is None else dtype).kind not in "fc":
            raise ValueError(
                f"{self._view.subject}: a NumPy array of {dtype or self.dtype} cannot show the missing "
                'elements; call read() to keep the mask, or open it with mask="nan"'
            )
        return np.ma.filled(values.astype(dtype or self.dtype, copy=False), np.nan)

    # Arrays, masked ones too, leave operators to us. With __array_ufunc__, dask would take us for a block.
    __array_priority__ = 20
    __eq__, __ne__ = _operator(operator.eq), _operator(operator.ne)
    __contains__ = _operator(operator.contains)
    __lt__, __gt__ = _operators(operator.lt)
    __le__, __ge__ = _operators(operator.le)
    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(operator.mul)
    __matmul__, __rmatmul__ = _operators(operator.matmul)
    __truediv__, __rtruediv__ = _operators(operator.truediv)
    __floordiv__, __rfloordiv__ = _operators(operator.floordiv)
    __mod__, __rmod__ = _operators(operator.mod)
    __divmod__, __rdivmod__ = _operators(divmod)
    __pow__, __rpow__ = _operators(operator.pow)
    __lshift__, __rlshift__ = _operators(operator.lshift)
    __rshift__, __rrshift__ = _operators(operator.rshift)
    __and__, __rand__ = _operators(operator.and_)
    __or__, __ror__ = _operators(operator.or_)
    __xor__, __rxor__ = _operators(operator.xor)
    __neg__, __pos__ = _operator(operator.neg), _operator(operator.pos)
    __abs__, __invert__ = _operator(abs), _operator(operator.invert)
    __bool__, __int__ = _conversion(bool), _conversion(int)
    __float__, __complex__ = _conversion(float), _conversion(complex)
    __index__ = _conversion(operator.index)
    __round__ = _conversion(lambda values, *digits: round(values[()], *digits))
    sum = _method("sum")
    prod = _method("prod")
    mean = _method("mean")
    min = _method("min")
    max = _method("max")
    any = _method("any")
    all = _method("all")

    def __format__(self, specification: str) -> str:
        if not specification:
            return repr(self)
        return str(_conversion(format)(self, specification))

    def to_dask(self, chunks: Any = "auto") -> da.Array:
        """Return the selection as a dask array.

        Parameters
        ----------
        chunks : int, tuple, dict or str, default "auto"
            The blocks, as in `from_hdf`.

        Returns
        -------
        dask.array.Array

        Examples
        --------
        >>> hs.to_hdf("ramp.h5", "x", np.arange(10))
        >>> hs.open_array("ramp.h5", "x")[2:].to_dask(chunks=4).chunks
        ((4, 4),)
        """
        from ..read.graph import to_dask

        return to_dask(self._view, chunks)

    def plan(self, chunks: Any = "auto") -> Plan:
        """Tell how `to_dask(chunks)` would read.

        Parameters
        ----------
        chunks : int, tuple, dict or str, default "auto"
            The blocks, as in `from_hdf`.

        Returns
        -------
        Plan

        Examples
        --------
        >>> hs.to_hdf("ramp.h5", "x", np.arange(40), chunks=(10,))
        >>> hs.open_array("ramp.h5", "x").plan().direct
        True
        """
        from .plan import Plan

        return Plan(self._view, chunks)

    def __dask_tokenize__(self) -> str:
        return self._view.token

    def __repr__(self) -> str:
        return f"<Slab {self.shape} {self.dtype} of {self._view.subject}>"

    def _repr_html_(self) -> str:
        caption = f"<caption>Slab of {html.escape(self._view.subject)}</caption>"
        rows = ""
        for label, text in summary(self._view).items():
            rows += f"<tr><th>{label}</th><td>{html.escape(text)}</td></tr>"
        return f"<table>{caption}{rows}</table>"


class PointIndexer:
    """What `Slab.vindex` returns."""

    def __init__(self, view: View, attributes: Mapping[str, Any]) -> None:
        self._view = view
        self._attributes = attributes

    def __getitem__(self, key: Any) -> Slab:
        return Slab(self._view.points(key), self._attributes)


def summary(view: View) -> dict[str, str]:
    """Return what a user wants to know first, as labelled text."""
    leaves = view.source.leaves
    reason = view.reason_for_h5py()
    return {
        "shape": str(view.shape),
        "type": str(view.dtype),
        "storage chunks": _few(str(leaf.chunks or leaf.layout) for leaf in leaves),
        "filters": _few(map(_filters, leaves)),
        "reader": f"h5py: {reason}" if reason else "direct",
    }


def _filters(stored: StoredDataset) -> str:
    return "+".join(map(filter_name, stored.filters)) or "none"


def _few(texts: Iterable[str]) -> str:
    """Name the first three distinct texts."""
    distinct = list(dict.fromkeys(texts)) or ["none"]
    if len(distinct) > 3:
        distinct[3:] = ["..."]
    return " or ".join(distinct)
