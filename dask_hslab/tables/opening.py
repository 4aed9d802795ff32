"""`from_table` and `open_table`."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

try:
    import pyarrow as pa
except ModuleNotFoundError as error:
    raise ModuleNotFoundError('tables need pyarrow: pip install "dask-hslab[tables]"') from error

from ..hints import resolve_hints
from ..locating import visit_matches
from ..manifest.model import Group, Variable
from ..manifest.tree import Location
from .joining import JoinedTable, Part, choose_columns, join_parts
from .layouts import describe_table

if TYPE_CHECKING:
    import dask.dataframe as dd


def from_table(
    source: Any,
    name: str | Sequence[str] | None = None,
    *,
    columns: Iterable[Hashable] | None = None,
    hints: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> dd.DataFrame:
    """Open a table, or several that are joined by rows, as a dask DataFrame.

    The index counts the rows, unless the table was saved from a frame with an index of its own.

    Parameters
    ----------
    source
        A path, glob or fsspec URL, a list of them, an open h5py object or an open fsspec file.
    name
        The path of a dataset of records, of a group of columns, of AnnData's `obs` or `var`, or of a frame
        that pandas saved with `format="table"`. Or a list or glob of such paths.
    columns
        The columns to show, in this order. Only those that a computation uses are read in any case.
    hints, storage_options
        As in `open_array`.

    Examples
    --------
    >>> hs.to_hdf("run.h5", {"events/energy": [1.5, 4.0, 2.5], "events/kind": ["mu", "e", "mu"]})
    >>> events = hs.from_table("run.h5", "events")
    >>> events[events["kind"] == "mu"]["energy"].compute().to_dict()
    {0: 1.5, 2: 2.5}
    """
    from .frames import to_dask_frame  # a stream needs neither pandas nor dask's frames

    return to_dask_frame(_open(source, name, columns, hints, storage_options, with_index=True))


def open_table(
    source: Any,
    name: str | Sequence[str] | None = None,
    *,
    columns: Iterable[Hashable] | None = None,
    hints: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> pa.RecordBatchReader:
    """Open a table as a stream of Arrow's record batches, for Polars, DuckDB or pandas.

    Each batch is read when it is asked for, on all cores. The stream can be read once.

    Parameters
    ----------
    source, name, hints, storage_options
        As in `from_table`.
    columns
        The columns to read, in this order. The index of a frame is a column like the others.

    Examples
    --------
    >>> hs.to_hdf("run.h5", "events", np.array([(1.5, 7), (4.0, 9)], [("energy", "f4"), ("hits", "i2")]))
    >>> hs.open_table("run.h5", "events", columns=["hits"]).read_all().to_pydict()
    {'hits': [7, 9]}
    """
    table = _open(source, name, columns, hints, storage_options, with_index=False)
    schema = pa.schema([(str(column), field.type) for column, field in table.fields.items()])

    def batches() -> Iterator[pa.RecordBatch]:
        for partition in table.partitions:
            arrays = partition.read(table.fields, alone=False)
            yield pa.RecordBatch.from_arrays(list(arrays.values()), schema=schema)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _open(
    source: Any,
    name: str | Sequence[str] | None,
    columns: Iterable[Hashable] | None,
    hints: Mapping[str, Any] | None,
    storage_options: Mapping[str, Any] | None,
    with_index: bool,
) -> JoinedTable:
    names = _column_names(columns)

    def describe(location: Location, found: Variable | Group) -> Part:
        return choose_columns(describe_table(location, found), names, with_index)

    return join_parts(visit_matches(source, name, resolve_hints(hints), storage_options, describe))


def _column_names(columns: Iterable[Hashable] | None) -> list[Hashable] | None:
    if columns is None:
        return None
    if isinstance(columns, str):
        return [columns]
    names = list(columns)
    if len(set(names)) < len(names):
        raise ValueError(f"columns={names} names a column twice")
    return names
