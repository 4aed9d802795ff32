"""The backend tests of the installed xarray, with dask_hslab in the place of netCDF4.

`write.py`, `read.py` and `mf.py` each make one replacement. `make test-xarray` runs them; a plain `pytest`
does not, because of their names. Beside each, a `.txt` file lists the tests that cannot apply.
"""
