"""The CF and netCDF conventions: what attributes say of a dataset's values.

`attributes` is the table of them. `encoding.read_encoding` tells from those which elements are missing and
how the rest are packed. A `conversion.Conversion` applies that to blocks; `options` makes one for
`open_array`, and `decoding` for xarray. `packing` goes the other way, for writers. `clock` counts time, and
`meaning` checks that values which are put together mean the same. Nothing here opens a file.
"""
