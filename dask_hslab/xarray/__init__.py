"""The xarray front end. It needs the extra `xarray`."""
