"""`open_mfdataset`."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import xarray as xr

from ..api.archives import Listed, as_lists, open_archive, visit_with_spec, without_indexes
from ..archive.arranging import ConcatSpec
from ..archive.labels import ConflictError, UnalignedError
from ..archive.metadata import GroupReader
from ..archive.tree import Archive, ArchiveTree
from ..errors import near_matches
from ..hints import Settings, resolve_hints
from ..manifest.model import Group
from ..read.arrays import manifest_array
from ..storage.transport import without_secrets
from . import DECODING_OPTIONS
from .arrays import view_of
from .blocks import as_dask, chunked, indexed
from .combining import combine_datasets
from .datasets import group_dataset
from .protection import closable

_OMITTED: Any = ...
# Scripts pass these to xarray, for its engines, its cache or its graphs. None changes a value.
_WITHOUT_EFFECT = (
    *("lock", "autoclose", "format", "mode", "mmap", "invalid_netcdf", "phony_dims", "decode_vlen_strings"),
    *("cache", "inline_array", "from_array_kwargs"),
)
_ALWAYS = {"auto_complex": True, "chunked_array_type": "dask", "create_default_indexes": True}
_SHORT = 4096  # elements of a file's variable that are read at once, since a graph for them costs more


@closable
def open_mfdataset(
    paths: Any,
    chunks: Any = "auto",
    concat_dim: Any = None,
    compat: str = _OMITTED,
    preprocess: Callable[[xr.Dataset], xr.Dataset] | None = None,
    engine: Any = None,
    data_vars: str | Iterable[str] | None = _OMITTED,
    coords: str | Iterable[str] = _OMITTED,
    combine: str | None = None,
    parallel: bool = False,
    join: str = _OMITTED,
    attrs_file: str | os.PathLike[str] | None = None,
    combine_attrs: Any = "override",
    errors: str = "raise",
    *,
    hints: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> xr.Dataset:
    """Open many netCDF files as one dataset, in which each variable is one dask array.

    It takes the arguments of xarray's `open_mfdataset`. Each file is decoded by its own attributes, and
    files that do not fit together are an error.

    Parameters
    ----------
    paths
        A glob, a saved index, or lists of those, of paths and of URLs.
    chunks
        `"auto"`, one size for all dimensions, or a mapping from some dimensions to their sizes.
    concat_dim
        The dimensions to join along, or new ones. By default, those along which the files differ.
    combine, data_vars, coords, compat
        As in xarray. Without `combine`, a variable that files repeat is kept once, and must be the same.
    join
        As in xarray, but `"exact"` by default: only round-off may differ between the files' grids.
    preprocess, attrs_file, combine_attrs, errors
        As in xarray.
    engine, parallel
        Accepted, and without effect.
    hints
        As in `open_array`.
    keywords
        `storage_options`, and those of xarray's `open_dataset`: `group`, `drop_variables`, `decode_times`...

    Examples
    --------
    >>> for name in "t2m", "tp":
    ...     for year in 2000, 2001:
    ...         xr.Dataset({name: ("year", [1.0])}, {"year": [year]}).to_netcdf(f"{name}-{year}.nc")
    >>> ds = hs.open_mfdataset("*.nc")
    >>> list(ds), ds["year"].values.tolist()
    (['t2m', 'tp'], [2000, 2001])
    """
    keywords = (keywords.pop("backend_kwargs", None) or {}) | keywords
    given = {"compat": compat, "data_vars": data_vars, "coords": coords, "join": join}
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not _OMITTED}
    _check_choices(options)
    group, dropped, storage = (
        keywords.pop(key, None) for key in ("group", "drop_variables", "storage_options")
    )
    spec = ConcatSpec.of(concat_dim, group, dropped, combine, options.get("compat"), options.get("join"))
    settings, decoding, paths = resolve_hints(hints), _decoding(keywords), as_lists(paths)

    # Where xarray would do no more than place the files side by side, that is done before they become
    # Datasets, which takes a third of the time.
    refusal = None
    if not preprocess and attrs_file is None and combine_attrs == "override":
        try:
            tree = open_archive(paths, spec, settings, storage, errors)
        except UnalignedError as error:
            if options.get("join", "exact") == "exact":
                raise xr.AlignmentError(str(error)) from None
            refusal = str(error)
        except ConflictError as error:
            if not (combine or options):
                raise
            refusal = str(error)
        else:
            if _is_as_asked(tree.archive, combine, options):
                return chunked(_joined_dataset(tree, spec, concat_dim, decoding), chunks)
        errors = "ignore" if errors == "warn" else errors  # once is enough

    listed, full, reader = visit_with_spec(paths, spec, GroupReader, settings, storage, errors)
    files = without_indexes(listed, reader)
    datasets = _file_datasets(files, full, settings, decoding)
    if preprocess:
        results = map(preprocess, datasets)
        datasets = [each.to_dataset() if isinstance(each, xr.DataArray) else each for each in results]
    places = [(file.tree.file.path, file.position) for file in files]
    attributes = None if attrs_file is None else datasets[_number_of(attrs_file, places)].attrs
    if concat_dim is None:  # an index may bring its own
        labels = {name: xr.DataArray(each, dims=name) for name, each in full.labels.items()}
        concat_dim = [name and labels.get(name, name) for name in full.dimensions]
    try:
        options["combine_attrs"] = combine_attrs
        dataset = combine_datasets(datasets, places, full, concat_dim, combine, options)
    except ValueError as error:
        if refusal:  # xarray names no file
            error.add_note(refusal)
        raise
    dataset.attrs = dataset.attrs if attributes is None else attributes
    return chunked(dataset, chunks)


def _check_choices(options: Mapping[str, Any]) -> None:
    choices = dict.fromkeys(("data_vars", "coords"), ("minimal", "different", "all")) | {
        "compat": ("identical", "equals", "broadcast_equals", "no_conflicts", "override", "minimal"),
        "join": ("outer", "inner", "left", "right", "exact", "override"),
    }
    for name, value in options.items():
        if isinstance(value, str) and value not in choices[name]:
            raise ValueError(f"{name} is one of {', '.join(map(repr, choices[name]))}, not {value!r}")


def _decoding(keywords: dict[str, Any]) -> dict[str, Any]:
    if unknown := keywords.keys() - {*DECODING_OPTIONS, *_WITHOUT_EFFECT, *_ALWAYS, "decode_cf"}:
        advice = near_matches(min(unknown), DECODING_OPTIONS)
        raise TypeError(f"open_mfdataset() has no option {min(unknown)!r}{advice}")
    for name, value in _ALWAYS.items():
        if keywords.get(name) not in (None, value):
            raise ValueError(f"open_mfdataset() always works as with {name}={value!r}; leave that option out")
    if keywords.get("decode_cf") is False:
        return dict.fromkeys(DECODING_OPTIONS, False) | {"use_cftime": None}
    return {name: keywords[name] for name in DECODING_OPTIONS if keywords.get(name) is not None}


def _is_as_asked(archive: Archive, combine: str | None, options: Mapping[str, Any]) -> bool:
    """Tell whether xarray, with these options, would give what keeps each repeated variable once."""
    variables = {name: each for name, each in archive.variables.items() if each.dimensions != (name,)}
    joined = set(archive.joined)
    # With `combine`, what is omitted has xarray's default, which depends on its release and its settings.
    chosen = [options.get(name, "default" if combine else None) for name in ("data_vars", "coords")]
    is_minimal = all(each is None or (isinstance(each, str) and each == "minimal") for each in chosen)
    stacks = any(each.tiling and each.tiling.stacked for each in variables.values())
    has_repeats = any(each.repeats or not joined <= set(each.dimensions) for each in variables.values())
    has_gaps = any(
        each.tiling and each.tiling.lengths.prod(axis=1).sum() < math.prod(each.shape)
        for each in variables.values()
    )
    return (
        (not has_repeats or (is_minimal and options.get("compat") in (None, "equals", "override")))
        and (not stacks or (isinstance(chosen[0], str | None) and chosen[0] in (None, "all", "default")))
        and (not has_gaps or options.get("join") in (None, "outer"))
        and options.get("compat") != "identical"
    )


def _joined_dataset(
    tree: ArchiveTree, spec: ConcatSpec, concat_dim: Any, decoding: Mapping[str, Any]
) -> xr.Dataset:
    group = tree.netcdf_group("/")
    dataset = group_dataset(group, tree.file.path, tree.settings, spec.dropped, decoding)
    given = concat_dim if isinstance(concat_dim, list | tuple) else [concat_dim]
    for name, labels in zip(spec.dimensions, given, strict=False):
        if name in spec.labels:  # as they were given, with their type and attributes
            dataset.coords[name] = labels.variable if isinstance(labels, xr.DataArray) else labels
    return dataset


def _file_datasets(
    files: list[Listed[Group]], spec: ConcatSpec, settings: Settings, decoding: Mapping[str, Any]
) -> list[xr.Dataset]:
    datasets = [
        group_dataset(group, tree.file.path, settings, spec.dropped, decoding) for tree, _, group in files
    ]
    dates = [
        (name, each.dtype.kind)
        for dataset in datasets
        for name, each in dataset.variables.items()
        if "units" in each.encoding
    ]
    if (
        "use_cftime" not in decoding
        and len(set(dates)) > len(dict(dates))
        and decoding.get("decode_times", True) is True
    ):
        return _file_datasets(
            files, spec, settings, {**decoding, "use_cftime": True}
        )  # some lie beyond NumPy's range
    for dataset in datasets:
        for name, variable in dataset.variables.items():
            if variable.dims == (name,):
                continue
            if view := view_of(variable):
                variable.data = manifest_array(view)
            else:
                variable.data = variable.values if variable.size <= _SHORT else as_dask(variable, "auto").data
    return list(map(indexed, datasets))


def _number_of(attrs_file: str | os.PathLike[str], places: list[tuple[str, tuple[int, ...]]]) -> int:
    given, paths = os.fspath(attrs_file), [path for path, _ in places]
    for path in {os.path.abspath(given), without_secrets(given)} & set(paths):
        return paths.index(path)
    raise ValueError(f"attrs_file {without_secrets(given)!r} is not among the paths")
