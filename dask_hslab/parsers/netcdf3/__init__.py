"""netCDF-3 files as the model: classic, 64-bit offset and CDF-5.

`header.py` parses the one header that such a file has. The way in is the `Tree` in `tree.py`, which describes
each variable as contiguous data, with a stride if it has records.
"""
