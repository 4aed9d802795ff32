"""`to_hdf`."""

from __future__ import annotations

import operator
import posixpath
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed

from ..api.opening import open_array
from ..cf.attributes import KINDS, PACKING, PLACEHOLDERS, SCALING, VALID_RANGE, Kind, differing
from ..cf.encoding import is_netcdf_fill
from ..cf.packing import NoFillValueError, check_kinds, fill_element, packing_for, stored_encoding
from ..errors import where
from ..hints import resolve_hints
from ..read.progress import Report
from ..storage.targets import target_of
from .inputs import Input, as_input
from .layouts import Create, Grow, Layout, OutputDataset, Step, storable
from .outputs import Output
from .pieces import Content
from .saving import FilePlan, save
from .shards import shard
from .writer import Writer

_NETCDF_MARKS = ("_Netcdf4Coordinates", "_Netcdf4Dimid")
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
        The dataset's path in the file, and its values. Or one mapping of them. The values are a dask or
        NumPy array, a `Slab` or a DataArray with its attributes, or a DataFrame, which becomes records.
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
        Those of h5py's `create_dataset`. The chunks default to a dask array's blocks, or a `Slab`'s own.

    Examples
    --------
    >>> hs.to_hdf("run.h5", "counts", np.ma.masked_less([3, -1, 5], 0), compression="gzip")
    >>> hs.open_array("run.h5", "counts", mask=True).read().tolist()
    [3, None, 5]
    """
    settings = resolve_hints(hints)
    output = Output(target_of(path, settings, storage_options), mode, settings)
    shown = output.target.path
    if shards is not None and append_axis is not None:
        raise ValueError(f"cannot write {shown!r}: shards cannot be appended to")
    if refused := {"data", "external"} & {key for key, value in options.items() if value is not None}:
        raise TypeError(f"cannot write {shown!r}: to_hdf has no option {refused.pop()!r}")

    inputs = {
        dataset: as_input(where(shown, dataset), given, look_ahead=not compute)
        for dataset, given in _named_arrays(shown, name, array).items()
    }
    add_head = partial(with_head, path=path, hints=hints, storage_options=storage_options)
    while True:
        plan = _plan(output, inputs, append_axis, attrs or {}, options)
        plan = plan._replace(contents=list(map(add_head, plan.contents)))
        plan, parts = (plan, []) if shards is None else shard(plan, shards)
        try:
            return save(plan, compute, progress, parts)
        except NoFillValueError as error:
            # dask cannot always tell that blocks will be masked. Nothing is written, so begin again.
            found = [key for key, each in inputs.items() if str(error).startswith(each.subject)]
            if not found or inputs[found[0]].masked is not None:
                raise
            inputs[found[0]] = inputs[found[0]].as_masked()


def _plan(
    output: Output,
    inputs: Mapping[str, Input],
    append_axis: int | None,
    attrs: Mapping[str, Any],
    options: Mapping[str, Any],
) -> FilePlan:
    planned: list[tuple[Step, Content]] = []
    with output.dry_run() as writer:
        for name, given in inputs.items():
            axis = None if append_axis is None else _axis(given.subject, append_axis, len(given.shape))
            if axis is not None and (old := writer.describe(name)):
                planned.append(_appended(writer, old, given, axis, attrs))
            else:
                planned.append(_created(writer, name, given, axis, attrs, options))
    return FilePlan(output, Layout(tuple(step for step, _ in planned)), [content for _, content in planned])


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


def _axis(subject: str, axis: int, ndim: int) -> int:
    if isinstance(axis, bool) or not -ndim <= operator.index(axis) < ndim:
        raise ValueError(f"{subject}: append_axis={axis} is not one of the array's {ndim} axes")
    return axis % ndim


def _created(
    writer: Writer,
    name: str,
    given: Input,
    axis: int | None,
    attrs: Mapping[str, Any],
    options: Mapping[str, Any],
) -> tuple[Create, Content]:
    subject, shape, options = given.subject, given.shape, dict(options)
    attributes = {**given.attributes, **attrs}
    if (stated := options.pop("shape", None)) is not None and tuple(np.atleast_1d(stated)) != shape:
        raise ValueError(f"{subject}: shape={stated} is not the array's shape, {shape}")
    dtype = storable(given.dtype if options.get("dtype") is None else options["dtype"])
    if not hasattr(options.get("dtype"), "id"):  # a named type of h5py stays itself
        options["dtype"] = dtype
    check_kinds(subject, given.dtype, dtype)
    if axis is not None and options.get("maxshape") is None:
        options["maxshape"] = tuple(None if each == axis else size for each, size in enumerate(shape))
    if not shape:
        # One call's options serve all of its arrays, and HDF5 has no chunks for a single value.
        options = {key: value for key, value in options.items() if key not in _LAYOUT_OPTIONS}
    elif given.chunks and options.get("chunks", True) is True and 0 not in shape:
        limits = zip(given.chunks, np.atleast_1d(options.get("maxshape") or shape), strict=False)
        options["chunks"] = tuple(min(length, limit or length) for length, limit in limits)

    if options.get("fillvalue") is not None and dtype.kind in "iuf":
        fill_element(subject, options["fillvalue"], dtype)
    if given.masked is not None:
        fill = attributes.get("_FillValue", options.get("fillvalue"))
        attributes["_FillValue"] = fill_element(subject, given.fill(dtype) if fill is None else fill, dtype)
        if options.get("fillvalue") is None and dtype.kind != "O":
            options["fillvalue"] = attributes["_FillValue"]
    elif options.get("fillvalue") is None and given.unwritten is not None and given.dtype == dtype:
        options["fillvalue"] = given.unwritten
    if "_FillValue" in attributes and given.dtype != dtype and dtype.kind in "iuf":
        attributes["_FillValue"] = fill_element(subject, attributes["_FillValue"], dtype)

    destination = writer.create(step := Create(name, shape, options, attributes))
    return step, _content(writer, destination, given, attrs, 0)


def _appended(
    writer: Writer, old: OutputDataset, given: Input, axis: int, attrs: Mapping[str, Any]
) -> tuple[Grow, Content]:
    subject, added = given.subject, given.shape
    others = (*old.shape[:axis], *old.shape[axis + 1 :])
    if len(added) != len(old.shape) or others != (*added[:axis], *added[axis + 1 :]):
        raise ValueError(f"{subject}: the shape {added} does not continue {old.shape} along axis {axis}")
    known = writer.attributes(old.name, tuple(KINDS))
    meant = {**given.attributes, **attrs}
    changed = [key for key in differing(attrs, known, Kind.STORAGE) if key in attrs]
    changed += [
        key for key in differing(attrs, known, Kind.STORED_UNITS) if key in attrs and key in VALID_RANGE
    ]
    for key in changed + differing(meant, known, Kind.MEANING):
        if key in meant and (key in known or key != "units"):
            raise ValueError(f"{subject}: another {key} would change the meaning of the rows that are there")
    check_kinds(subject, given.dtype, old.dtype)
    shape = (*added[:axis], old.shape[axis] + added[axis], *added[axis + 1 :])
    new = {key: value for key, value in attrs.items() if key not in known or KINDS[key] == Kind.LINK}
    new |= {key: attrs[key] for key in attrs.keys() & {"actual_range"}}
    writer.apply(step := Grow(old.name, old.shape, shape, new))
    return step, _content(writer, old._replace(shape=shape), given, attrs, axis)


def _content(
    writer: Writer, destination: OutputDataset, given: Input, attrs: Mapping[str, Any], axis: int
) -> Content:
    """Values are stored elements if attributes that come with them say so. Else they are yet to be packed."""
    subject, dtype = given.subject, destination.dtype
    attributes = writer.attributes(destination.name, (*PLACEHOLDERS, *PACKING, *VALID_RANGE, *_NETCDF_MARKS))
    unwritten = (
        np.frombuffer(destination.fill, dtype)[0] if destination.fill and dtype.kind in "iuf" else None
    )
    netcdf_fill = bool(attributes.keys() & set(_NETCDF_MARKS)) or is_netcdf_fill(unwritten)
    own = dict(given.stored_by)
    if not given.has_attributes and np.can_cast(given.dtype, dtype, "equiv"):
        scales_floats = dtype.kind in "fc" and attrs.keys() & set(SCALING)
        names = PLACEHOLDERS if scales_floats else (*PLACEHOLDERS, *PACKING, *VALID_RANGE)
        own = {key: attrs[key] for key in names if key in attrs}
        if given.masked is not None:  # then the mask says what is missing
            own = {key: own[key] for key in PACKING if key in own}
    source = stored_encoding(subject, given.dtype, own, netcdf_fill)
    packing = packing_for(subject, dtype, attributes, source, netcdf_fill=netcdf_fill)
    if given.dtype.kind in "biu" and _rescales(attributes) and not _rescales(own):
        raise TypeError(
            f"{subject}: the dataset is packed, and values of type {given.dtype} may or may not be; give "
            f"them as floats to have them packed, or as {dtype} with its scale_factor and add_offset in "
            "attrs to store them as they are"
        )
    return Content(destination, given.for_packing(packing), packing, axis)


def _rescales(attributes: Mapping[str, Any]) -> bool:
    return bool(set(differing(attributes, {}, Kind.STORAGE)) & set(SCALING))


def with_head(content: Content, path: Any, hints: Any, storage_options: Any) -> Content:
    """Add the old rows of the chunks in which the new ones start, so that the kernel can encode those too."""
    destination, axis = content.destination, content.axis
    if not destination.chunks or destination.fill is None:
        return content
    start = destination.shape[axis] - content.array.shape[axis]
    if not start % destination.chunks[axis]:
        return content
    rows = slice(start - start % destination.chunks[axis], start)
    old = open_array(path, destination.name, hints=hints, storage_options=storage_options)
    if old.shape[axis] < start:
        return content
    return content._replace(head=old[(*[slice(None)] * axis, rows)].to_dask())
