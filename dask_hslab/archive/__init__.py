"""Many netCDF files as one: describing each, arranging them, and joining their variables."""
