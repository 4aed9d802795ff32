"""The public functions and classes for arrays.

This package checks users' arguments and puts the layers below together: `locating` finds the datasets, `cf`
says what their values mean, and `read` makes a `View` of them. Start at `opening.py`, which wraps such a view
in a `Slab` or turns it into a dask array. `groups.py` and `formats.py` do the same for groups and for the
conventions of other programs, and `archives.py` and `indexing.py` open and index many files.
"""
