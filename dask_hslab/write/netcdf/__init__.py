"""Saving xarray objects as netCDF. It needs the extra `xarray`."""
