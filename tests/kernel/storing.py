"""The filters under test, and writing through the kernel."""

import itertools

import hdf5plugin

from dask_hslab.kernel.encoding import encode_chunks
from dask_hslab.manifest.dataset import Filter

# These lose nothing, and take any type.
FILTERS = {
    "gzip": {"compression": "gzip", "shuffle": True, "fletcher32": True},
    "lzf": {"compression": "lzf", "shuffle": True},
    "zstd": hdf5plugin.Zstd(),
    "lz4": hdf5plugin.LZ4(),
    "lz4 in blocks": hdf5plugin.LZ4(nbytes=1000),
    "bzip2": hdf5plugin.BZip2(),
    "bitshuffle": hdf5plugin.Bitshuffle(cname="none"),
    "bitshuffle lz4": hdf5plugin.Bitshuffle(cname="lz4"),
    "bitshuffle lz4 in small blocks": hdf5plugin.Bitshuffle(nelems=24, cname="lz4"),
    "bitshuffle zstd": hdf5plugin.Bitshuffle(cname="zstd"),
    "blosc lz4": hdf5plugin.Blosc("lz4"),
    "blosc zstd bits": hdf5plugin.Blosc("zstd", shuffle=hdf5plugin.Blosc.BITSHUFFLE),
    "blosc blosclz": hdf5plugin.Blosc("blosclz", shuffle=hdf5plugin.Blosc.NOSHUFFLE),
    "blosc zlib": hdf5plugin.Blosc("zlib"),
    "blosc2": hdf5plugin.Blosc2(),
    "blosc2 zstd bits": hdf5plugin.Blosc2("zstd", filters=hdf5plugin.Blosc2.BITSHUFFLE),
}
SZIP = {"compression": "szip"}


def filters_of(dataset):
    creation = dataset.id.get_create_plist()
    listed = map(creation.get_filter, range(creation.get_nfilters()))
    return tuple(Filter(number, parameters, "") for number, _, parameters, _ in listed)


def store(dataset, block, fill=None):
    """Write a block through the kernel, and return its chunk table."""
    fill = fill or bytes(dataset.dtype.itemsize)
    rows, data = encode_chunks(block, dataset.chunks, dataset.dtype, filters_of(dataset), fill)
    corners = list(itertools.product(*map(range, [0] * block.ndim, block.shape, dataset.chunks)))
    assert rows[:, 0].tolist() == list(range(len(corners)))
    assert rows[:, 2].sum() == data.size
    for position, offset, size, mask in rows.tolist():
        dataset.id.write_direct_chunk(corners[position], data[offset : offset + size], mask)
    return rows
