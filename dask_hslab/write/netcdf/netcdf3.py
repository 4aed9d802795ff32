"""netCDF-3, which netCDF4 fills in a temporary file. It has no chunks, so there is nothing to compress."""

from __future__ import annotations

import sys
import uuid
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import slices_from_chunks
from dask.highlevelgraph import HighLevelGraph

from ...errors import where
from ...read.progress import Report, deliver, reporting
from ..outputs import Output
from ..saving import naming
from .library import opened, put
from .skeleton import Array, Node, define


def write_netcdf3(
    output: Output,
    nodes: Sequence[Node],
    arrays: Sequence[Array],
    options: Mapping[str, Any],
    progress: bool | Report | None,
) -> None:
    """Create the variables of `nodes`, and store those and the `arrays` of variables that the file has."""
    shown = output.target.path
    with (
        naming(output.target),
        reporting(sys.stderr.isatty() if progress is None else progress, "bytes") as report,
        output.rewriting() as path,
        output.target.explaining(),
        opened(path, shown, "a" if output.adds() else "w", **options) as store,
    ):
        name, weights = f"hslab-block-{uuid.uuid4().hex}", {}
        tasks: dict[Any, Any] = {}
        lazy: list[Any] = []
        places: list[Any] = []
        for array in (*define(store, shown, nodes), *arrays):
            variable, values = store.ds.variables[array.name], array.values
            if array.start and not variable.get_dims()[array.axis].isunlimited():
                raise ValueError(
                    f"{where(shown, array.name)}: it cannot grow, since that axis is not unlimited"
                )
            if not isinstance(values, da.Array):
                put(variable, _moved([slice(0, size) for size in values.shape], array), values)
                continue
            lazy.append(values)
            for index, box in zip(
                np.ndindex(values.numblocks), slices_from_chunks(values.chunks), strict=True
            ):
                tasks[name, len(places)] = (_Block, (values.name, *index))
                weights[name, len(places)] = values.nbytes // values.npartitions
                places.append(partial(put, variable, _moved(box, array)))
        graph = da.optimize(HighLevelGraph.from_collections(name, tasks, lazy), list(tasks))
        deliver(graph, weights, report, lambda key, block: places[key[1]](block.pop()))


class _Block(list[Any]):
    """A block that can be taken out of a task's result, since a local scheduler keeps those to the end."""

    def __init__(self, block: Any) -> None:
        super().__init__([block])


def _moved(box: Sequence[slice], array: Array) -> Any:
    spans = [
        slice(span.start + array.start, span.stop + array.start) if axis == array.axis else span
        for axis, span in enumerate(box)
    ]
    return tuple(spans) or ...
