"""Saving xarray objects as netCDF. It needs the extra `xarray`.

`saving.to_netcdf` leads. `nodes` splits what is given into one dataset for each group. `store` turns each
into a group of the model, with values that `encoding` has brought into their stored form. Where the file has
a variable already, `appending` stores the values as the file does.
"""
