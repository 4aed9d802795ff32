"""Tables, as dask DataFrames and as streams of Arrow. It needs the extra `tables`.

`layouts` and `pandas_format` describe one stored table as columns, and `joining` makes one table of many.
A column says where its elements lie, and has a `Meaning` that turns them into Arrow. `frames` goes on from
Arrow to pandas, so both front ends give the same values.
"""

from .opening import from_table, open_table

__all__ = ["from_table", "open_table"]
