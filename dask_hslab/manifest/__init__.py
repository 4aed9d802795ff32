"""The model of a file, as plain data that pickles and holds nothing open.

Start at `model.py`, for `Group` and `Variable`, and at `tree.py`, for the interface by which a parser gives
them. A variable's values have one of three kinds of source: a `StoredDataset` in `dataset.py`, a `Mosaic` of
other sources in `mosaic.py`, or one that is `Derived`. `chunks.py` says where the chunks of a dataset lie.
"""
