"""`open_mfdataset`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import xarray as xr

from ..api.archives import as_lists, open_archive, visit_with_spec, without_indexes
from ..archive.inputs import read_group
from ..archive.spec import ConcatSpec
from ..archive.tree import Archive
from ..cf.attributes import CELL_BOUNDS, as_netcdf_shows
from ..cf.refusals import UnalignedError
from ..errors import near_matches
from ..hints import resolve_hints
from ..manifest.model import Group
from ..storage.urls import without_secrets
from . import DECODING_OPTIONS
from .attributes import combine_attributes
from .blocks import chunked, chunks_after
from .combining import Combiner
from .datasets import group_dataset
from .preprocessing import file_datasets, preprocessed
from .protection import closable

_OMITTED: Any = ...
# Scripts pass these to xarray, for its engines, its cache or its graphs. None changes a value.
_WITHOUT_EFFECT = (
    *("lock", "autoclose", "format", "mode", "mmap", "invalid_netcdf", "phony_dims", "decode_vlen_strings"),
    *("cache", "inline_array", "from_array_kwargs"),
)
_ALWAYS = {"auto_complex": True, "chunked_array_type": "dask", "create_default_indexes": True}
# What `combine` brings with it, before and after xarray's option `use_new_combine_kwarg_defaults`.
_OLD_DEFAULTS = {"data_vars": "all", "coords": "different", "compat": "no_conflicts"}
_NEW_DEFAULTS = {"data_vars": None, "coords": "minimal", "compat": "override"}
# Those that xarray follows with decode_coords="all".
_LINKS_TO_COORDINATES = (
    *("coordinates", *CELL_BOUNDS, "grid_mapping", "geometry", "node_coordinates", "node_count"),
    *("part_node_count", "interior_ring", "cell_measures", "formula_terms"),
)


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
        A path, a glob, a URL or a saved index, or lists of those.
    chunks
        `"auto"`, one size for all dimensions, or a mapping from some dimensions to their sizes. Sizes count
        through the whole dataset, and not anew in each file; -1 is a block for each file.
    concat_dim
        The dimensions to join along, or new ones. By default, those along which the files differ. It needs
        no `combine="nested"`. One name without that sorts the files by its coordinate.
    combine, data_vars, coords, compat
        As in xarray. Without `combine`, a variable that files repeat is kept once, and must be the same in
        all. With `combine`, the other three have xarray's defaults, and its warnings about them.
    join
        As in xarray, but `"exact"` by default: only round-off may differ between the files' grids. So a
        shifted grid is an error, and not a dataset that is half NaN.
    preprocess
        A function that gets each file as a dataset of dask arrays, and returns the one to join. Selecting,
        renaming, transposing, `expand_dims` and dropping only change which bytes are read. Any other
        operation adds tasks for each file.
    attrs_file, combine_attrs, errors
        As in xarray.
    engine, parallel
        Accepted, and without effect. So are `lock`, `cache`, `mode` and the like.
    hints
        As in `open_array`.
    **keywords
        `storage_options` as in `open_array`, and those of xarray's `open_dataset`: `group`,
        `drop_variables`, `decode_times` and the other decoding options.

    Returns
    -------
    xarray.Dataset
        The coordinates of its dimensions are loaded, and all else is lazy.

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
    group = keywords.pop("group", None)
    dropped = keywords.pop("drop_variables", None)
    storage = keywords.pop("storage_options", None)
    options: dict[str, Any] = {"compat": compat, "data_vars": data_vars, "coords": coords, "join": join}
    given = {name: value for name, value in options.items() if value is not _OMITTED}
    defaults = _defaults(combine, given)
    spec = ConcatSpec.of(concat_dim, group, dropped, combine, **defaults, **given)
    settings = resolve_hints(hints)
    decoding = _decoding(keywords)
    paths = as_lists(paths)
    spec = _with_coordinate_links(spec, decoding.get("decode_coords", True))
    needs_attributes = combine_attrs != "override" or spec.compat == "identical"

    attributes: dict[str, Mapping[str, Any]]
    try:
        if preprocess or spec.reindexes:
            listed, spec, reader = visit_with_spec(paths, spec, _group_reader, settings, storage, errors)
            files = file_datasets(without_indexes(listed, reader), spec, settings, decoding, chunks)
            if preprocess:
                before = files[0].dataset.copy()
                files = [preprocessed(file, preprocess) for file in files]
                chunks = chunks_after(before, files[0].dataset, chunks)
            combiner = Combiner(settings, combine_attrs if needs_attributes else None)
            if spec.reindexes:
                dataset = combiner.reindexed(files, spec)
            else:
                dataset = combiner.joined(files, spec)
            _warn_of_defaults(defaults, combiner.archives, given)
            attributes = {file.file.path: file.dataset.attrs for file in files}
        else:
            tree = open_archive(paths, spec, settings, storage, errors, needs_attributes or bool(attrs_file))
            _warn_of_defaults(defaults, [tree.archive], given)
            dataset = group_dataset(tree.archive.root, tree.file.path, settings, spec.dropped, decoding)
            if needs_attributes:
                combine_attributes(dataset, tree.archive, combine_attrs)
            attributes = {file.file.path: file.group.attrs for file in tree.archive.files}
    except UnalignedError as error:
        raise xr.AlignmentError(f"cannot align objects with join={spec.join!r}: {error}") from None

    _put_labels(dataset, spec, concat_dim)
    if attrs_file is not None:
        dataset.attrs = _attributes_in(attrs_file, attributes)
    return chunked(dataset, chunks)


def _defaults(combine: str | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return xarray's defaults for the options that were not given, if `combine` was."""
    defaults: Mapping[str, Any]
    if not combine:
        defaults = {}
    elif xr.get_options().get("use_new_combine_kwarg_defaults"):
        defaults = _NEW_DEFAULTS
    else:
        defaults = _OLD_DEFAULTS
    defaults = {name: value for name, value in defaults.items() if name not in given}
    if given.get("compat", defaults.get("compat")) != "override":
        return defaults
    if options := _asking_for_different(given):
        message = f"{options[0]}='different' compares values, which compat='override' forbids."
        if "compat" in defaults:
            message += " Previously the default was `compat='no_conflicts'`; pass that."
        raise ValueError(message)
    return {name: "minimal" if value == "different" else value for name, value in defaults.items()}


def _with_coordinate_links(spec: ConcatSpec, decode_coords: Any) -> ConcatSpec:
    """What xarray takes for a coordinate decides whether `data_vars` or `coords` speaks of it."""
    if spec.data_vars is None and spec.coords is None:
        return spec
    if decode_coords == "all":
        return spec._replace(coordinate_links=_LINKS_TO_COORDINATES)
    if not decode_coords:
        return spec._replace(coordinate_links=())
    return spec


def _asking_for_different(given: Mapping[str, Any]) -> list[str]:
    return [name for name, value in given.items() if isinstance(value, str) and value == "different"]


def _warn_of_defaults(
    defaults: Mapping[str, Any], archives: Sequence[Archive], given: Mapping[str, Any]
) -> None:
    """Warn, as xarray does, where the result will change with its defaults."""
    deciding = {"compat"} if _asking_for_different(given) else set()
    for archive in archives:
        for recipe in archive.recipes.values():
            if not set(recipe.added) <= set(archive.new):
                deciding.add("coords" if recipe.is_coordinate else "data_vars")
    for name in sorted(deciding):
        if defaults.get(name) == _OLD_DEFAULTS[name]:
            warnings.warn(
                f"With combine=, the default follows xarray's, which will change from {name}="
                f"{_OLD_DEFAULTS[name]!r} to {name}={_NEW_DEFAULTS[name]!r}. That changes this result, so "
                f"pass {name} explicitly.",
                FutureWarning,
                stacklevel=4,
            )


def _decoding(keywords: dict[str, Any]) -> dict[str, Any]:
    """Return the decoding options among the keywords. Raise for one that cannot be followed."""
    if unknown := keywords.keys() - {*DECODING_OPTIONS, *_WITHOUT_EFFECT, *_ALWAYS, "decode_cf"}:
        advice = near_matches(min(unknown), DECODING_OPTIONS)
        raise TypeError(f"open_mfdataset() has no option {min(unknown)!r}{advice}")
    for name, value in _ALWAYS.items():
        if keywords.get(name) not in (None, value):
            raise ValueError(f"open_mfdataset() always works as with {name}={value!r}; leave that option out")
    if keywords.get("decode_cf") is False:
        return dict.fromkeys(DECODING_OPTIONS, False) | {"use_cftime": None}
    return {name: keywords[name] for name in DECODING_OPTIONS if keywords.get(name) is not None}


def _put_labels(dataset: xr.Dataset, spec: ConcatSpec, concat_dim: Any) -> None:
    """Give dimensions the labels in `concat_dim` as they were given, with their type and attributes."""
    if concat_dim is None:
        return
    given = concat_dim if isinstance(concat_dim, list | tuple) else [concat_dim]
    for name, labels in zip(spec.dimensions, given, strict=False):
        if name in spec.labels:
            dataset.coords[name] = labels.variable if isinstance(labels, xr.DataArray) else labels


def _group_reader(spec: ConcatSpec) -> Callable[[Any], Group]:
    return partial(read_group, spec=spec)


def _attributes_in(attrs_file: str | os.PathLike[str], attributes: Mapping[str, Mapping[str, Any]]) -> Any:
    """`attributes` has those of each file, by its path."""
    given = os.fspath(attrs_file)
    for path in os.path.abspath(given), without_secrets(given):
        if path in attributes:
            return as_netcdf_shows(
                {name: value for name, value in attributes[path].items() if name != "coordinates"}
            )
    raise ValueError(f"attrs_file {without_secrets(given)!r} is not among the paths")
