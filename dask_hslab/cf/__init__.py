"""The CF and netCDF conventions: missing values, packing, and the names of dimensions."""
