"""SciPy's sparse arrays, with as much of NumPy's behaviour as dask needs of a block.

dask takes the shape of every result from NumPy's rules. SciPy does not broadcast, keep reduced axes or serve
NumPy's functions, so its own classes give errors, or blocks that do not fit their array. Ours live only
within a computation: its result is SciPy's own.
"""

from __future__ import annotations

import functools
import operator
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from dask.array.core import finalize
from dask.array.dispatch import concatenate_lookup, tensordot_lookup
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike, NDArray
from scipy import sparse


def _operators(ufunc: np.ufunc) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return lambda left, right: ufunc(left, right), lambda right, left: ufunc(left, right)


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
        result = getattr(plain.astype(dtype, copy=False), name)(axes[0] if len(axes) == 1 else None)
        shape = [1 if number in axes else length for number, length in enumerate(block.shape)]
        result = np.asarray(_dense(result), dtype).reshape(shape)
        return result if keepdims else result.squeeze(axes)

    return reduce


class _Block:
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
    __eq__, __ne__ = _operators(np.equal)[0], _operators(np.not_equal)[0]
    sum, mean, min, max = map(_reduction, ("sum", "mean", "min", "max"))

    @property
    def size(self: Any) -> int:
        """SciPy counts the stored values, so dask's `max` would pass over a block of zeros."""
        return int(self.shape[0] * self.shape[1])

    def copy(self) -> Any:
        copied = _plain(self).copy()
        return copied if _is_result() else as_block(copied)

    def __invert__(self: Any) -> Any:
        return np.invert(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(hasattr(each, "__dask_graph__") for each in inputs):
            return NotImplemented
        if ufunc is np.matmul and not options and all(np.ndim(each) <= 2 for each in inputs):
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

    def __getitem__(self, key: Any) -> Any:
        # An integer becomes a slice, and it and any new axis are left to NumPy.
        items, kept, rest = key if isinstance(key, tuple) else (key,), [], list[Any]()
        for item in items:
            if isinstance(item, int | np.integer):
                kept.append(slice(item, item + 1 or None))
                rest.append(0)
            else:
                kept += [] if item is None else [item]
                rest.append(item if item is None or item is ... else slice(None))
        picked = as_block(super().__getitem__(tuple(kept) if len(kept) > 1 else (*kept, slice(None))[0]))  # type: ignore[misc]
        return _dense(picked)[tuple(rest)] if 0 in rest or None in rest else picked

    def argmax(self: Any, axis: Any = None, out: None = None) -> Any:
        return _plain(self).argmax(axis) if axis is None else np.ravel(_plain(self).argmax(axis))

    def argmin(self: Any, axis: Any = None, out: None = None) -> Any:
        return _plain(self).argmin(axis) if axis is None else np.ravel(_plain(self).argmin(axis))

    def reshape(self, *shape: Any, **options: Any) -> Any:
        lengths = np.ravel(shape).tolist()
        if len(lengths) == 2:
            return as_block(super().reshape(lengths, **options))  # type: ignore[misc]
        return np.asarray(self).reshape(lengths, order=options.get("order", "C"))

    def transpose(self, axes: Any = None, copy: bool = False) -> Any:
        if axes is not None and normalize_axis_tuple(axes, 2) == (0, 1):
            return as_block(self)
        return as_block(super().transpose(copy=copy))  # type: ignore[misc]


class CSRBlock(_Block, sparse.csr_array):  # type: ignore[misc]
    pass


class CSCBlock(_Block, sparse.csc_array):  # type: ignore[misc]
    pass


def as_block(array: Any) -> Any:
    if not sparse.issparse(array) or array.ndim != 2:
        return _dense(array)
    return CSCBlock(array) if array.format == "csc" else CSRBlock(array)


def _is_result() -> bool:
    """Tell whether dask is making the result of `compute`, by joining its blocks or copying the only one.

    Arrays that are derived from ours are dask's own, and it has no hook for their results.
    """
    return any(frame.f_code is finalize.__code__ for frame, _ in traceback.walk_stack(None))


def _plain(block: Any) -> Any:
    return getattr(sparse, f"{block.format}_array")(block)


def _dense(array: Any) -> Any:
    return array.toarray() if sparse.issparse(array) else array


def _without_duplicates(array: Any) -> Any:
    if not array.has_canonical_format:
        array = array.copy()  # other threads may be using it
        array.sum_duplicates()
    return array


def _elementwise(function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    """Apply `function` only where an operand, or the result, is not zero."""
    shape = np.broadcast_shapes(*map(np.shape, inputs))
    inputs = [each if np.shape(each) == shape else _dense(each) for each in inputs]
    arrays = [each for each in inputs if sparse.issparse(each)]
    if any(map(np.ma.isMaskedArray, inputs)):  # a sparse array has no mask
        return function(*map(_dense, inputs))
    with np.errstate(all="ignore"):
        # Dense arrays count as ones, so that all blocks of a dask array decide alike.
        typical = function(*(_stand_in(each) for each in inputs))
        if not arrays or isinstance(typical, tuple) or typical.any() or typical.dtype == np.float16:
            return function(*map(_dense, inputs))
        # As in 0 / 0, a zero may still turn into something else.
        arising = function(*(_stand_in(each) if sparse.issparse(each) else each for each in inputs)) != 0
    places = first = _without_duplicates(as_block(arrays[0]))
    if others := [each for each in arrays if each is not arrays[0]] + [arising] * bool(arising.any()):
        masks = (
            sparse.csr_array(each if sparse.issparse(each) else np.broadcast_to(each, shape)) != 0
            for each in (first, *others)
        )
        places = functools.reduce(operator.add, masks).asformat(first.format)

    def values(operand: Any) -> Any:
        if operand is arrays[0] and places is first:
            return first.data
        if np.ndim(operand) == 0:
            return operand
        whole = sparse.csr_array(operand) if sparse.issparse(operand) else np.broadcast_to(operand, shape)
        return np.ravel(whole[places.tocoo(copy=False).coords]) if places.nnz else np.zeros(0, whole.dtype)

    result = type(first)((function(*map(values, inputs)), places.indices.copy(), places.indptr.copy()), shape)
    result.eliminate_zeros()
    return result


def _stand_in(operand: Any) -> Any:
    if sparse.issparse(operand):
        return np.zeros(1, operand.dtype)
    return np.ones(1, np.asarray(operand).dtype) if np.ndim(operand) else operand


def _product(*operands: Any) -> Any:
    left, right = (_plain(operand) if sparse.issparse(operand) else operand for operand in operands)
    return as_block(left @ right)


def _tensordot(left: Any, right: Any, axes: Any) -> Any:
    """dask's own takes * for the matrix product."""
    if len(axes[0]) != 1 or max(left.ndim, right.ndim) > 2:
        return np.tensordot(_dense(left), _dense(right), axes)
    return _product(left if axes[0][0] % left.ndim else left.T, right.T if axes[1][0] % right.ndim else right)


def _concatenate(blocks: Sequence[Any], axis: int = 0) -> Any:
    parts = [_plain(block) if sparse.issparse(block) else sparse.csr_array(block) for block in blocks]
    joined = as_block(sparse.hstack(parts) if axis % 2 else sparse.vstack(parts))
    return _plain(joined) if _is_result() else joined


concatenate_lookup.register((CSRBlock, CSCBlock), _concatenate)
tensordot_lookup.register((CSRBlock, CSCBlock), _tensordot)
