"""`query`: choosing the blocks, and computing them on the current scheduler."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any, Literal, overload

import dask.array as da
import numpy as np

from ..read.progress import Report, compute
from ..selection.blocks import Sizes, read_request, spans_of
from ..selection.patterns import Indices
from ..selection.selection import Selection
from .binding import bind
from .catalog import Catalog
from .columns import DatasetNode
from .evaluation import Program
from .parsing import Expression

_WORKING_BYTES = 64  # of row numbers and widened values, for each sample of a block


@overload
def query(
    source: Any,
    expression: str,
    *,
    group: str = ...,
    chunks: Any = ...,
    lazy: Literal[False] = ...,
    progress: bool | Report = ...,
    **options: Any,
) -> Indices: ...
@overload
def query(
    source: Any, expression: str, *, group: str = ..., chunks: Any = ..., lazy: Literal[True], **options: Any
) -> da.Array: ...
def query(
    source: Any,
    expression: str,
    *,
    group: str = "/",
    chunks: Any = "auto",
    lazy: bool = False,
    progress: bool | Report = False,
    **options: Any,
) -> Indices | da.Array:
    """Find the samples for which a condition is true.

    Only the datasets and fields that it names are read, block by block, on the current dask scheduler.

    Parameters
    ----------
    source
        Whatever `open_array` takes. Its datasets share a first axis of samples. The files of a list or glob
        are joined, and indices run through them all.
    expression : str
        A condition on one sample, in Python's syntax, such as `"labels == 'cat' and images.mean > 100"`.
    group : str, default "/"
        Where names are looked up. By default the root, or the source itself if it is an h5py group.
    chunks : int, tuple or str, default "auto"
        The blocks along the axis of samples, in any form that dask accepts. `"auto"` cuts between the storage
        chunks of the costliest dataset.
    lazy : bool, default False
        Return the boolean dask vector instead, and read nothing yet.
    progress : bool or callable, default False
        `True` draws a bar on stderr. A callable is given the samples done and their total, in the calling
        thread, at the start and after each block. Not with `lazy`.
    **options
        Those of `open_array`. Each applies to the datasets that it fits. `mask` and `scale` are `True` by
        default; make both `False` to see the stored values.

    Returns
    -------
    numpy.ndarray or dask.array.Array
        The ascending int64 indices of the samples or, with `lazy`, a truth value for each sample.

    Raises
    ------
    ValueError
        For a mistake in the expression, whose position the message shows. An unknown dataset, field or class
        is also a `KeyError`, and a bad index also an `IndexError`.

    Examples
    --------
    >>> hs.to_hdf("train.h5", {"year": np.array([2019, 2021, 2022]), "images": np.eye(3)})
    >>> hs.query("train.h5", "year >= 2020 and images[:2].max > 0")
    array([1])
    """
    if not isinstance(expression, str):
        raise TypeError(f"the expression is a str, not {type(expression).__name__}")
    if not (callable(progress) or isinstance(progress, bool | np.bool | None)):
        raise TypeError(f"progress is True, False or a callable, not {progress!r}")
    if lazy and (callable(progress) or progress):
        raise ValueError("with lazy=True nothing is computed, so there is no progress to show")
    program, sizes = _compile(Catalog(source, group, options), expression, chunks)
    if lazy:
        name = f"hslab-query-{program.token}"
        flags: da.Array = da.from_array(program, (sizes,), name=name, meta=np.empty(0, bool), asarray=False)
        return flags
    return _compute(program, sizes, progress)


def _compile(catalog: Catalog, text: str, chunks: Any) -> tuple[Program, Sizes]:
    """Bind the expression, and choose the sizes of the blocks in which to run it."""
    expression = Expression(text, catalog.subject)
    with expression.explaining():
        root = bind(expression, catalog)
    named = list(catalog.columns.values())
    # Those that are read differ from those named: they may be indexed, and `.size` reads nothing.
    by_key = {node.key: node for node in root.walk() if isinstance(node, DatasetNode)}
    read = list(by_key.values())
    shape = (named[0].view.shape[0],)
    try:
        fixed, limit = read_request(chunks, Selection.everything(shape))
    except ValueError as error:
        raise ValueError(f"query of {catalog.subject}: {error}") from None
    block_size = limit or catalog.settings.block_size
    sizes = fixed[0] if fixed else _auto_sizes(read or named, block_size)
    tiles = _tiles(read, sizes, block_size)
    meanings = [(column.key, column.classes, column.clock) for column in named]
    identity = ascii((text, meanings, sizes, tiles))
    token = hashlib.sha256(identity.encode()).hexdigest()[:32]
    program = Program(
        root=root, expression=expression, shape=shape, tiles=tiles, block_size=block_size, token=token
    )
    return program, sizes


def _auto_sizes(columns: list[DatasetNode], block_size: int) -> Sizes:
    """Cut between the storage chunks of the costliest column."""
    costliest = max(columns, key=lambda column: column.cost)
    view = costliest.view
    # Variable-length data is never compressed, so the files bound its size.
    file_sizes = {}
    for column in columns:
        if column.view.source.dtype.hasobject:
            for leaf in column.view.source.leaves:
                file_sizes[leaf.file.path] = leaf.file.size
    heap_per_sample = sum(file_sizes.values()) // max(view.shape[0], 1)
    held_per_sample = max(_WORKING_BYTES, costliest.cost, heap_per_sample)
    limit = block_size * max(costliest.cost, 1) // held_per_sample
    return view.blocks(f"{max(limit, 1)}B")[0]


def _tiles(columns: list[DatasetNode], sizes: Sizes, block_size: int) -> Mapping[str, tuple[Sizes, ...]]:
    """Cut up the samples of the columns of which one block is too large, as when a chunk spans many."""
    tiles = {}
    for column in columns:
        has_fixed_shape = column.shape and column.shape == column.view.shape[1:]
        if has_fixed_shape and max(sizes) * column.cost > block_size:
            within_sample = [f"{block_size}B"] * len(column.shape)
            tiles[column.key] = column.view.blocks((sizes, *within_sample))[1:]
    return tiles


def _matches(program: Program, start: int, stop: int) -> Indices:
    return np.flatnonzero(program[start:stop]).astype(np.int64, copy=False) + start


def _compute(program: Program, sizes: Sizes, progress: bool | Report) -> Indices:
    """The program is one item of the graph, so that it travels to each worker once."""
    program_key = f"hslab-program-{program.token}"
    name = f"hslab-matches-{program.token}"
    graph: dict[Any, Any] = {program_key: program}
    weights: dict[Any, int] = {}
    for number, (start, stop) in enumerate(spans_of(sizes)):
        graph[name, number] = (_matches, program_key, start, stop)
        weights[name, number] = stop - start
    return np.concatenate(compute(graph, weights, progress, "samples"))
