import pandas as pd
from dask.dataframe.utils import assert_eq

import dask_hslab as hs

SMALL_BLOCKS = {"block_size": 256}


def with_arrow_strings(frame):
    """Return a frame with the type of strings that dask uses."""
    frame = frame.copy()
    for name, dtype in frame.dtypes.items():
        if pd.api.types.is_object_dtype(dtype) or isinstance(dtype, pd.StringDtype):
            frame[name] = frame[name].astype("string[pyarrow]")
    if frame.index.nlevels > 1:
        return frame.set_axis(
            pd.MultiIndex.from_frame(
                with_arrow_strings(frame.index.to_frame(index=False)), names=frame.index.names
            )
        )
    if pd.api.types.is_string_dtype(frame.index.dtype):
        frame.index = frame.index.astype("string[pyarrow]")
    return frame


def assert_frame(lazy, expected):
    """Compare the values and types, and check that dask's description of the frame is true."""
    computed = lazy.compute()
    pd.testing.assert_frame_equal(computed, with_arrow_strings(expected), check_freq=False, check_exact=True)
    assert list(lazy.dtypes) == list(computed.dtypes)
    assert lazy.index.dtype == computed.index.dtype
    if lazy.known_divisions:
        assert_eq(lazy, computed)


def arrow_table(*arguments, **options):
    table = hs.open_table(*arguments, **options).read_all()
    table.validate(full=True)
    return table
