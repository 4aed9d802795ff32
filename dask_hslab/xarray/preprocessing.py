"""Each file as a dataset of dask arrays, for `preprocess` or for xarray to reindex."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import xarray as xr

from ..api.archives import ListedFile
from ..archive.spec import ConcatSpec
from ..hints import Settings
from ..manifest.model import Group
from ..read.graph import with_view
from ..read.tasks import read_in_blocks
from ..selection.blocks import SMALLEST_SHARE
from .arrays import view_of
from .blocks import chunked, indexed
from .combining import FileDataset
from .datasets import group_dataset

_SHORT = 4096  # elements that are read at once, if xarray decodes them, since a graph for them costs more


def file_datasets(
    files: list[ListedFile[Group]],
    spec: ConcatSpec,
    settings: Settings,
    decoding: Mapping[str, Any],
    chunks: Any,
) -> list[FileDataset]:
    def decoded(options: Mapping[str, Any]) -> list[xr.Dataset]:
        return [
            group_dataset(group, tree.file.path, settings, spec.dropped, options) for tree, _, group in files
        ]

    datasets = decoded(decoding)
    if "use_cftime" not in decoding and decoding.get("decode_times", True) is True and _mix_dates(datasets):
        datasets = decoded({**decoding, "use_cftime": True})
    return [
        FileDataset(_with_dask_arrays(dataset, chunks), file.tree.file, file.position)
        for file, dataset in zip(files, datasets, strict=True)
    ]


def preprocessed(file: FileDataset, preprocess: Callable[[xr.Dataset], xr.Dataset]) -> FileDataset:
    result = preprocess(file.dataset)
    if isinstance(result, xr.DataArray):
        result = result.to_dataset()
    if not isinstance(result, xr.Dataset):
        raise TypeError(f"{file.file.path!r}: preprocess must return a Dataset, not {type(result).__name__}")
    return file._replace(dataset=result)


def _mix_dates(datasets: Sequence[xr.Dataset]) -> bool:
    """Tell whether a time is of NumPy's dates in some files, and lies beyond their range in others."""
    kinds = {
        (name, variable.dtype.kind)
        for dataset in datasets
        for name, variable in dataset.variables.items()
        if "units" in variable.encoding
    }
    return len(kinds) > len(dict(kinds))


def _with_dask_arrays(dataset: xr.Dataset, chunks: Any) -> xr.Dataset:
    lazy = {}
    for name, variable in dataset.variables.items():
        if variable.dims == (name,):
            continue
        view = view_of(variable)
        if view or variable.size > _SHORT:
            lazy[name] = view
        else:
            variable.data = variable.values
    is_small = all(view and dataset.variables[name].nbytes <= SMALLEST_SHARE for name, view in lazy.items())
    if is_small and chunks in (None, "auto"):
        # Choosing blocks would take longer than all else that is done with such a file.
        for name, view in lazy.items():
            assert view
            whole = tuple([(size,) for size in view.shape])
            dataset.variables[name].data = with_view(read_in_blocks(view, whole, True), view, True)
    else:
        in_blocks = chunked(xr.Dataset({name: dataset.variables[name] for name in lazy}), chunks)
        for name in lazy:
            dataset.variables[name].data = in_blocks.variables[name].data
    return indexed(dataset)
