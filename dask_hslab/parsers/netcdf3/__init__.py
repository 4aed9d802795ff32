"""netCDF-3: classic, 64-bit offset and CDF-5."""
