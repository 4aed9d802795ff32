"""Tables against h5py and dask's `read_hdf`, a stream into DuckDB, and references against `HDFParser`."""

import warnings
from functools import partial

import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd

import dask_hslab as hs

from .harness import QUICK, THREADS, against, in_new_process, made, peak_memory, table
from .jobs import DAYS, FASTEST, write_days

ROWS = 500_000 if QUICK else 2_000_000
NAMES = [f"c{number}" for number in range(30)]
WANTED = ["c3", "c20"]
REPEATS_IN_STREAM = 2, 10


def write_records(path):
    random = np.random.default_rng(0)
    records = np.empty(ROWS, [(name, "f4" if number % 2 else "i4") for number, name in enumerate(NAMES)])
    for name in NAMES:
        records[name] = random.normal(100, 20, ROWS).round(1)
    hs.to_hdf(path, "events", records, mode="w", chunks=(8192,), compression="gzip", progress=False)


def write_frame(path):
    """Ten floats, a count, a flag, a name and a time, compressed as with `complevel=4`."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(100, 20, (ROWS, 10)).round(1), columns=NAMES[:10])
    frame["hits"] = random.poisson(5, ROWS)
    frame["ok"] = random.random(ROWS) < 0.9
    frame["station"] = random.choice(["Aberdeen", "Bergen", "Cork"], ROWS).astype(object)
    frame["time"] = pd.date_range("2020", periods=ROWS, freq="s")
    frame.to_hdf(path, key="events", mode="w", format="table", complevel=4, index=False)


def two_columns():
    path = made("records.h5", write_records)

    def with_h5py():
        with h5py.File(path) as file:
            return pd.DataFrame(file["events"].fields(WANTED)[...])

    return against(lambda: hs.from_table(path, "events")[WANTED].compute(), with_h5py, same_frame)


def pandas_table():
    path = made("frame.h5", write_frame)
    return against(
        lambda: hs.from_table(path, "events").compute(),
        lambda: dd.read_hdf(path, "events").compute(),
        same_frame,
    )


def same_frame(ours, theirs):
    pd.testing.assert_frame_equal(ours, theirs, check_exact=True)


def stream(path, repeats):
    """Return DuckDB's sum over the file, taken so many times, and the most memory that was held."""
    import duckdb

    connection = duckdb.connect(config={"threads": THREADS})
    connection.execute("SET enable_progress_bar = false")
    events = connection.from_arrow(hs.open_table([path] * repeats, "events"))
    [(total,)] = events.sum("c20").fetchall()
    return total, peak_memory()


def streaming_memory():
    path = made("records.h5", write_records)
    with h5py.File(path) as file:
        expected, size = int(file["events"]["c20"].sum()), file["events"].nbytes
    peaks = []
    for repeats in REPEATS_IN_STREAM:
        total, peak = in_new_process(stream, path, repeats)
        assert total == repeats * expected
        peaks.append(f"{peak / 1e6:,.0f} MB for {repeats * size / 1e6:,.0f} MB")
    return "; ".join(peaks)


def references():
    from obspec_utils.registry import ObjectStoreRegistry
    from obstore.store import LocalStore
    from virtualizarr import open_virtual_mfdataset
    from virtualizarr.parsers import HDFParser

    from dask_hslab.virtualizarr import Parser

    urls = [path.resolve().as_uri() for path in sorted(made("days", write_days).glob("*.nc"))]
    registry = ObjectStoreRegistry({"file://": LocalStore()})

    def with_parser(parser):
        dataset = open_virtual_mfdataset(urls, registry, parser, **FASTEST)
        return dataset.vz.to_kerchunk(format="dict")["refs"]

    def same_chunks(ours, theirs):
        chunks = [
            {key: at for key, at in refs.items() if "/." not in key and key[0] != "."}
            for refs in (ours, theirs)
        ]
        assert chunks[0] == chunks[1]

    return against(partial(with_parser, Parser()), partial(with_parser, HDFParser()), same_chunks, repeats=1)


def run():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(pickle|Numcodecs codecs)")
        rows = [
            ("2 of 30 columns of gzip records as a pandas frame, against h5py", two_columns(), "at least 3x"),
            ("A table of pandas, against `dd.read_hdf`", pandas_table(), "at least 2x"),
            ("Peak memory of a stream into DuckDB", streaming_memory(), "does not grow"),
            (f"References for {DAYS} daily files, against `HDFParser`", references(), "at least 1.5x"),
        ]
    return table(["Job", "Result", "Target"], rows)
