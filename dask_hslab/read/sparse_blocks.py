"""SciPy's sparse arrays, with as much of NumPy's behaviour as dask needs of a block.

dask takes the shape of every result from NumPy's rules. SciPy does not broadcast, keep reduced axes or serve
NumPy's functions, so its own classes give errors, or blocks that do not fit their array. Ours live only
within a computation: its result is SciPy's own.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from dask.array.dispatch import concatenate_lookup, tensordot_lookup
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from .._compat.finalizing import dask_is_finalizing

# One of SciPy's sparse arrays, or else a NumPy array or a number. SciPy has no types to check against.
Operand: TypeAlias = Any


def _operators(ufunc: np.ufunc) -> tuple[Callable[..., Operand], Callable[..., Operand]]:
    """Return the methods for a block on the left of an operator, and on the right."""

    def on_the_left(block: Operand, other: Operand) -> Operand:
        return ufunc(block, other)

    def on_the_right(block: Operand, other: Operand) -> Operand:
        return ufunc(other, block)

    return on_the_left, on_the_right


def _reduction(name: str) -> Callable[..., Any]:
    """With `keepdims`, which dask always gives, the result is NumPy's. Without, it is SciPy's."""

    def reduce(block: Any, axis: Any = None, *rest: Any, keepdims: bool | None = None, **options: Any) -> Any:
        if keepdims is None:
            return getattr(_plain(block), name)(axis, *rest, **options)
        axes = normalize_axis_tuple((0, 1) if axis is None else axis, 2)
        plain = _plain(_without_duplicates(block))
        if not axes or 0 in block.shape:
            return getattr(plain.toarray(), name)(axes, *rest, keepdims=keepdims, **options)
        dtype = getattr(np.zeros(1, block.dtype), name)(0, *rest, **options).dtype
        method = getattr(plain.astype(dtype, copy=False), name)
        result = method(axes[0]) if len(axes) == 1 else method(None)
        shape = list(block.shape)
        for reduced in axes:
            shape[reduced] = 1
        result = np.asarray(_dense(result), dtype).reshape(shape)
        if keepdims:
            return result
        return result.squeeze(axes)

    return reduce


class _NumpyRules:
    """A result is sparse if it has two axes and zeros stay zeros. Any other is a NumPy array."""

    __add__, __radd__ = _operators(np.add)
    __sub__, __rsub__ = _operators(np.subtract)
    __mul__, __rmul__ = _operators(np.multiply)
    __truediv__, __rtruediv__ = _operators(np.true_divide)
    __floordiv__, __rfloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__ = _operators(np.remainder)
    __pow__, __rpow__ = _operators(np.power)
    __and__, __rand__ = _operators(np.bitwise_and)
    __or__, __ror__ = _operators(np.bitwise_or)
    __xor__, __rxor__ = _operators(np.bitwise_xor)
    __lt__, __gt__ = _operators(np.less)
    __le__, __ge__ = _operators(np.less_equal)
    __eq__ = _operators(np.equal)[0]
    __ne__ = _operators(np.not_equal)[0]
    sum = _reduction("sum")
    mean = _reduction("mean")
    min = _reduction("min")
    max = _reduction("max")

    @property
    def size(self: Any) -> int:
        """SciPy counts the stored values, so dask's `max` would pass over a block of zeros."""
        return int(self.shape[0] * self.shape[1])

    def copy(self) -> Operand:
        return _as_block_or_result(_plain(self).copy())

    def __invert__(self: Any) -> Any:
        return np.invert(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(hasattr(operand, "__dask_graph__") for operand in inputs):
            return NotImplemented
        if ufunc is np.matmul and not options and all(np.ndim(operand) <= 2 for operand in inputs):
            return _product(*inputs)
        if method == "__call__" and not ufunc.signature and options.keys() <= {"dtype", "casting"}:
            return _elementwise(functools.partial(ufunc, **options), inputs)
        if method == "at" or any(map(sparse.issparse, options.get("out", ()))):
            return NotImplemented
        return getattr(ufunc, method)(*map(_dense, inputs), **options)

    def __array__(self: Any, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if dtype != np.dtype(object):
            return np.asarray(self.toarray(), dtype)
        held = np.empty((), object)  # as SciPy expects, when it lays out the arrays that it stacks
        held[()] = self
        return held

    def __getitem__(self, key: Any) -> Operand:
        sparse_key, dense_key = _split_key(key)
        picked = as_block(super().__getitem__(sparse_key))  # type: ignore[misc]
        if 0 in dense_key or None in dense_key:
            return _dense(picked)[dense_key]
        return picked

    def argmax(self, axis: int | None = None, out: None = None) -> Operand:
        if axis is None:
            return _plain(self).argmax()
        return np.ravel(_plain(self).argmax(axis))

    def argmin(self, axis: int | None = None, out: None = None) -> Operand:
        if axis is None:
            return _plain(self).argmin()
        return np.ravel(_plain(self).argmin(axis))

    def reshape(self, *shape: Any, **options: Any) -> Any:
        lengths = np.ravel(shape).tolist()
        if len(lengths) == 2:
            return as_block(super().reshape(lengths, **options))  # type: ignore[misc]
        return np.asarray(self).reshape(lengths, order=options.get("order", "C"))

    def transpose(self, axes: Any = None, copy: bool = False) -> Any:
        if axes is not None and normalize_axis_tuple(axes, 2) == (0, 1):
            return as_block(self)
        return as_block(super().transpose(copy=copy))  # type: ignore[misc]


class CSRBlock(_NumpyRules, sparse.csr_array):  # type: ignore[misc]
    pass


class CSCBlock(_NumpyRules, sparse.csc_array):  # type: ignore[misc]
    pass


def as_block(array: Operand) -> Operand:
    """Return one of our blocks for a sparse array with two axes, and a NumPy array for any other."""
    if not sparse.issparse(array) or array.ndim != 2:
        return _dense(array)
    if array.format == "csc":
        return CSCBlock(array)
    return CSRBlock(array)


def _as_block_or_result(array: Operand) -> Operand:
    """What `compute` returns is SciPy's own."""
    block = as_block(array)
    if dask_is_finalizing():
        return _plain(block)
    return block


def _split_key(key: Any) -> tuple[Any, tuple[Any, ...]]:
    """Return an index that keeps two axes, for SciPy, and one that then drops or adds axes, for NumPy."""
    items = key if isinstance(key, tuple) else (key,)
    for_scipy: list[Any] = []
    for_numpy: list[Any] = []
    for item in items:
        if isinstance(item, int | np.integer):
            for_scipy.append(slice(item, item + 1 or None))
            for_numpy.append(0)
        elif item is None:
            for_numpy.append(None)
        elif item is ...:
            for_scipy.append(...)
            for_numpy.append(...)
        else:
            for_scipy.append(item)
            for_numpy.append(slice(None))
    if not for_scipy:
        return slice(None), tuple(for_numpy)
    if len(for_scipy) == 1:
        return for_scipy[0], tuple(for_numpy)
    return tuple(for_scipy), tuple(for_numpy)


def _plain(operand: Operand) -> Operand:
    """Return a sparse array as SciPy's own class, with the same data."""
    if not sparse.issparse(operand):
        return operand
    return getattr(sparse, f"{operand.format}_array")(operand)


def _dense(operand: Operand) -> Operand:
    if sparse.issparse(operand):
        return operand.toarray()
    return operand


def _without_duplicates(array: Operand) -> Operand:
    if not array.has_canonical_format:
        array = array.copy()  # other threads may be using it
        array.sum_duplicates()
    return array


def _elementwise(function: Callable[..., Operand], inputs: Sequence[Operand]) -> Operand:
    """Apply `function` only where an operand, or the result, is not zero."""
    shape = np.broadcast_shapes(*map(np.shape, inputs))
    # SciPy cannot broadcast.
    operands = [operand if np.shape(operand) == shape else _dense(operand) for operand in inputs]
    if not _stays_sparse(function, operands):
        return function(*map(_dense, operands))

    leading, *others = filter(sparse.issparse, operands)
    first = _without_duplicates(as_block(leading))
    elsewhere = [other for other in others if other is not leading]
    arising = _arising_from_zeros(function, operands)
    if arising.any():
        elsewhere.append(np.broadcast_to(arising, shape))
    places = first
    if elsewhere:
        masks = [sparse.csr_array(array) != 0 for array in (first, *elsewhere)]
        places = functools.reduce(operator.add, masks).asformat(first.format)

    arguments = []
    for operand in operands:
        if operand is leading and places is first:
            arguments.append(first.data)
        else:
            arguments.append(_values_at(places, operand))
    result = type(first)((function(*arguments), places.indices.copy(), places.indptr.copy()), shape)
    result.eliminate_zeros()
    return result


def _stays_sparse(function: Callable[..., Operand], operands: Sequence[Operand]) -> bool:
    """Tell whether `function` keeps zeros, and SciPy can hold its result."""
    if any(map(np.ma.isMaskedArray, operands)) or not any(map(sparse.issparse, operands)):
        return False
    with np.errstate(all="ignore"):
        typical = function(*map(_stand_in, operands))
    return not (isinstance(typical, tuple) or typical.any() or typical.dtype == np.float16)


def _arising_from_zeros(function: Callable[..., Operand], operands: Sequence[Operand]) -> Operand:
    """Tell where the dense operands turn a zero into something else after all, as in 0 / 0."""
    zeroed = [_stand_in(operand) if sparse.issparse(operand) else operand for operand in operands]
    with np.errstate(all="ignore"):
        return function(*zeroed) != 0


def _values_at(places: Operand, operand: Operand) -> Operand:
    """Return an operand's elements at the stored entries of `places`."""
    if np.ndim(operand) == 0:
        return operand
    whole = sparse.csr_array(operand) if sparse.issparse(operand) else np.broadcast_to(operand, places.shape)
    if not places.nnz:
        return np.zeros(0, whole.dtype)
    return np.ravel(whole[places.tocoo(copy=False).coords])


def _stand_in(operand: Operand) -> Operand:
    """Sparse arrays count as zeros and dense ones as ones, so that all blocks of an array decide alike."""
    if sparse.issparse(operand):
        return np.zeros(1, operand.dtype)
    if np.ndim(operand):
        return np.ones(1, np.asarray(operand).dtype)
    return operand


def _product(left: Operand, right: Operand) -> Operand:
    return as_block(_plain(left) @ _plain(right))


def _tensordot(left: Operand, right: Operand, axes: Sequence[Sequence[int]]) -> Operand:
    """dask's own takes * for the matrix product."""
    left_axes, right_axes = axes
    if len(left_axes) != 1 or max(left.ndim, right.ndim) > 2:
        return np.tensordot(_dense(left), _dense(right), (left_axes, right_axes))
    if left_axes[0] % left.ndim == 0:
        left = left.T
    if right_axes[0] % right.ndim != 0:
        right = right.T
    return _product(left, right)


def _concatenate(blocks: Sequence[Operand], axis: int = 0) -> Operand:
    parts = [_plain(block) if sparse.issparse(block) else sparse.csr_array(block) for block in blocks]
    stack = sparse.hstack if axis % 2 else sparse.vstack
    return _as_block_or_result(stack(parts))


concatenate_lookup.register((CSRBlock, CSCBlock), _concatenate)
tensordot_lookup.register((CSRBlock, CSCBlock), _tensordot)
