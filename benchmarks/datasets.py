"""The files that the benchmarks read. Each holds about 256 MB as `/x`, or `times` that."""

import h5py
import hdf5plugin
import numpy as np

from .harness import made

FIELD = (360, 720)
DETECTOR = (1024, 1024)
MISSING = np.float32(-999)
GZIP = {"compression": "gzip", "compression_opts": 4}
SHUFFLE_GZIP = {"shuffle": True, **GZIP}
_LATITUDE, _LONGITUDE = np.ogrid[-1.5 : 1.5 : complex(FIELD[0]), 0 : 6.3 : complex(FIELD[1])]


def temperature(frame):
    """A smooth field with noise."""
    noise = np.random.default_rng(frame).normal(0, 0.1, FIELD)
    return (273 + 28 * np.cos(_LATITUDE) + 3 * np.sin(_LONGITUDE + frame / 20) + noise).astype("f4")


def with_land(frame):
    """The same, with about a third of it missing."""
    return np.where(np.sin(2 * _LONGITUDE) * np.cos(3 * _LATITUDE) > 0.25, MISSING, temperature(frame))


def packed(frame):
    return ((temperature(frame) - 290) * 100).round().astype("i2")


def counts(frame):
    return np.random.default_rng(frame).poisson(3, DETECTOR).astype("u2")


# Name: what makes a frame, how many frames, and how they are stored.
KINDS = {
    "float": (temperature, 256, {"chunks": (1, *FIELD), **SHUFFLE_GZIP}),
    "masked": (with_land, 256, {"chunks": (1, *FIELD), **SHUFFLE_GZIP}),
    "packed": (packed, 512, {"chunks": (2, *FIELD), **SHUFFLE_GZIP}),
    "small": (temperature, 256, {"chunks": (1, 45, 45), **SHUFFLE_GZIP}),
    "tiles": (with_land, 256, {"chunks": (16, 90, 180), **SHUFFLE_GZIP}),
    "frames": (counts, 128, {"chunks": (1, *DETECTOR), **GZIP}),
    "bitshuffle": (counts, 128, {"chunks": (1, *DETECTOR), **hdf5plugin.Bitshuffle(cname="lz4")}),
    "unfiltered": (temperature, 256, {"chunks": (1, *FIELD)}),
    "contiguous": (temperature, 256, {}),
}


def dataset(kind, times=1):
    make_frame, frames, storage = KINDS[kind]

    def write(path):
        first = make_frame(0)
        with h5py.File(path, "w") as file:
            x = file.create_dataset("x", (frames * times, *first.shape), first.dtype, **storage)
            if make_frame is with_land:
                x.attrs["_FillValue"] = MISSING
            if times == 1:
                for start in range(0, frames, 16):
                    x[start : start + 16] = [make_frame(frame) for frame in range(start, start + 16)]
                return
            # Copying the stored chunks saves compressing them again.
            with h5py.File(dataset(kind)) as original:
                for repeat in range(times):
                    for box in original["x"].iter_chunks():
                        frame, *corner = (along.start for along in box)
                        _, chunk = original["x"].id.read_direct_chunk((frame, *corner))
                        x.id.write_direct_chunk((frame + repeat * frames, *corner), chunk)

    return made(f"{kind}-{times}.h5", write)
