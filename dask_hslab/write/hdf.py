"""`to_hdf`."""

from __future__ import annotations

import operator
import posixpath
from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.delayed import Delayed

from ..api.opening import open_array
from ..api.slab import Slab
from ..cf.attributes import PACKING, PLACEHOLDERS
from ..cf.packing import check_kinds, fill_element, fill_for_masked, packing_of
from ..errors import where
from ..hints import resolve_hints
from ..manifest.types import text_of
from ..read.progress import Report
from ..storage.targets import target_of
from .layouts import Create, Grow, Layout, OutputDataset, Step, storable
from .outputs import Output
from .pieces import Content
from .saving import FilePlan, save
from .shards import shard
from .writer import Writer

_MEANING = (*PACKING, *PLACEHOLDERS, "units", "calendar")
_LAYOUT_OPTIONS = (
    "chunks",
    "compression",
    "compression_opts",
    "shuffle",
    "fletcher32",
    "scaleoffset",
    "maxshape",
)


def to_hdf(
    path: Any,
    name: str | Mapping[str, Any],
    array: Any = None,
    *,
    mode: str = "a",
    attrs: Mapping[str, Any] | None = None,
    append_axis: int | None = None,
    shards: int | None = None,
    compute: bool = True,
    progress: bool | Report | None = None,
    hints: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Delayed | None:
    """Save arrays in an HDF5 file, compressing on every core. If that fails, the file is as it was.

    Parameters
    ----------
    path
        A path or an fsspec URL.
    name, array
        The dataset's path in the file, and a dask array, a `Slab` or a NumPy array. Or one mapping of them.
    mode
        `"a"` adds to the file or creates it, `"w"` replaces it, and `"w-"` refuses a file that exists.
    attrs
        Attributes for each dataset.
    append_axis
        Extend the datasets along this axis. One that does not exist is created so that it can grow.
    shards
        Write this many files side by side, cut along the first axis. `path` joins them in virtual datasets.
    compute
        `False` returns a lazy object, and writes when that is computed.
    progress
        `True` for a bar on stderr, or a callable that is given the bytes done and their total.
        By default there is a bar if stderr is a terminal.
    hints, storage_options
        As in `open_array`.
    options
        Those of h5py's `create_dataset`. The chunks of a dask array default to its blocks.
    """
    settings = resolve_hints(hints)
    output = Output(target_of(path, settings, storage_options), mode, settings)
    shown = output.target.path
    if shards is not None and append_axis is not None:
        raise ValueError(f"cannot write {shown!r}: shards cannot be appended to")
    if refused := {"data", "external"} & {key for key, value in options.items() if value is not None}:
        raise TypeError(f"cannot write {shown!r}: to_hdf has no option {refused.pop()!r}")

    steps: list[Step] = []
    contents = []
    with output.dry_run() as writer:
        step: Step
        for dataset, given in _named_arrays(shown, name, array).items():
            subject = where(shown, dataset)
            values = _as_array(subject, given)
            axis = None if append_axis is None else _axis(subject, append_axis, values.ndim)
            if axis is not None and (old := writer.describe(dataset)):
                step, content = _appended(writer, subject, old, values, axis, attrs or {})
                content = with_head(content, path, hints, storage_options)
            else:
                by_blocks = isinstance(given, da.Array)
                step, content = _created(
                    writer, subject, dataset, values, axis, attrs or {}, options, by_blocks
                )
            steps.append(step)
            contents.append(content)
    plan = FilePlan(output, Layout(tuple(steps)), contents)
    if shards is None:
        return save(plan, compute, progress)
    joined, parts = shard(plan, shards)
    return save(joined, compute, progress, parts)


def _named_arrays(path: str, name: Any, array: Any) -> dict[str, Any]:
    if isinstance(name, Mapping) == (array is not None):
        raise TypeError(f"cannot write {path!r}: give a name and an array, or one mapping of names to arrays")
    arrays: dict[str, Any] = {}
    for key, value in name.items() if isinstance(name, Mapping) else [(name, array)]:
        if not isinstance(key, str):
            raise TypeError(
                f"cannot write {path!r}: the name of a dataset is a str, not {type(key).__name__}"
            )
        if (dataset := posixpath.join("/", *filter(None, key.split("/")))) in arrays:
            raise ValueError(f"{where(path, key)}: the name is given twice")
        arrays[dataset] = value
    return arrays


def _as_array(subject: str, given: Any) -> Any:
    if isinstance(given, Slab):
        return given.to_dask()
    if isinstance(getattr(given, "data", None) if hasattr(given, "dims") else None, da.Array):
        given = given.data  # of xarray, which NumPy would compute whole
    if not isinstance(given, da.Array):
        return given if np.ma.isMaskedArray(given) else np.asarray(given)
    if np.isnan(given.shape).any():
        raise ValueError(f"{subject}: the sizes of the blocks are unknown; call compute_chunk_sizes() first")
    return given


def _sample(array: Any) -> Any:
    """Return a NumPy array of the class and type of the blocks."""
    return meta_from_array(array) if isinstance(array, da.Array) else array


def _axis(subject: str, axis: int, ndim: int) -> int:
    if isinstance(axis, bool) or not -ndim <= operator.index(axis) < ndim:
        raise ValueError(f"{subject}: append_axis={axis} is not one of the array's {ndim} axes")
    return axis % ndim


def _created(
    writer: Writer,
    subject: str,
    name: str,
    array: Any,
    axis: int | None,
    attrs: Mapping[str, Any],
    given: Mapping[str, Any],
    by_blocks: bool,
) -> tuple[Create, Content]:
    options, attributes = dict(given), dict(attrs)
    shape = options.pop("shape", None)
    if shape is not None and tuple(np.atleast_1d(shape)) != array.shape:
        raise ValueError(f"{subject}: shape={shape} is not the array's shape, {array.shape}")
    dtype = storable(array.dtype if options.get("dtype") is None else options["dtype"])
    if not hasattr(options.get("dtype"), "id"):  # a named type of h5py stays itself
        options["dtype"] = dtype
    check_kinds(subject, array.dtype, dtype)
    if axis is not None and options.get("maxshape") is None:
        options["maxshape"] = tuple(None if each == axis else size for each, size in enumerate(array.shape))
    if array.ndim == 0:
        # One call's options serve all of its arrays, and HDF5 has no chunks for a single value.
        options = {key: value for key, value in options.items() if key not in _LAYOUT_OPTIONS}
    elif by_blocks and options.get("chunks", True) is True and array.size:
        options["chunks"] = tuple(sizes[0] or max(sizes) for sizes in array.chunks)

    if np.ma.isMaskedArray(like := _sample(array)):
        fill = attributes.get("_FillValue", options.get("fillvalue"))
        fill = fill_element(subject, fill_for_masked(subject, like, dtype) if fill is None else fill, dtype)
        attributes["_FillValue"] = fill
        if options.get("fillvalue") is None and dtype.kind != "O":
            options["fillvalue"] = fill
    elif options.get("fillvalue") is not None and dtype.kind in "iuf":
        fill_element(subject, options["fillvalue"], dtype)

    destination = writer.create(step := Create(name, array.shape, options, attributes))
    packing = packing_of(subject, destination.dtype, writer.attributes(name, _MEANING), like)
    return step, Content(destination, array, packing)


def _appended(
    writer: Writer, subject: str, old: OutputDataset, array: Any, axis: int, attrs: Mapping[str, Any]
) -> tuple[Grow, Content]:
    known = writer.attributes(old.name, _MEANING)
    new = {key: value for key, value in attrs.items() if key not in known}
    step, destination = _grown(subject, old, array.shape, axis, new)
    for key in set(attrs) & set(_MEANING):
        if not (_same(known[key], attrs[key]) if key in known else key == "units"):
            raise ValueError(f"{subject}: another {key} would change the meaning of the rows that are there")
    check_kinds(subject, array.dtype, old.dtype)
    writer.apply(step)
    return step, Content(destination, array, packing_of(subject, old.dtype, known, _sample(array)), axis)


def _same(stored: Any, given: Any) -> bool:
    ours, theirs = (np.ravel(each) for each in (stored, given))
    if ours.dtype.kind in "biuf" and theirs.dtype.kind in "biuf":
        return np.array_equal(ours, theirs, equal_nan=True)
    return list(map(text_of, ours)) == list(map(text_of, theirs))


def _grown(
    subject: str,
    old: OutputDataset,
    added: tuple[int, ...],
    axis: int,
    attrs: Mapping[str, Any],
) -> tuple[Grow, OutputDataset]:
    """Return the step that makes room for an array of the shape `added`, and the dataset after it."""
    others = (*old.shape[:axis], *old.shape[axis + 1 :])
    if len(added) != len(old.shape) or others != (*added[:axis], *added[axis + 1 :]):
        raise ValueError(f"{subject}: the shape {added} does not continue {old.shape} along axis {axis}")
    shape = (*added[:axis], old.shape[axis] + added[axis], *added[axis + 1 :])
    return Grow(old.name, old.shape, shape, dict(attrs)), old._replace(shape=shape)


def with_head(content: Content, path: Any, hints: Any, storage_options: Any) -> Content:
    """Add the old rows of the chunks in which the new ones start, so that the kernel can encode those too."""
    destination, axis = content.destination, content.axis
    start = destination.shape[axis] - content.array.shape[axis]
    if not destination.chunks or destination.fill is None or not start % destination.chunks[axis]:
        return content
    rows = slice(start - start % destination.chunks[axis], start)
    old = open_array(path, destination.name, hints=hints, storage_options=storage_options)
    if old.shape[axis] < start:
        return content
    return content._replace(head=old[(*[slice(None)] * axis, rows)].to_dask())
