"""Many files as one netCDF group: what each holds, their order, the checks, and the joined variables."""
