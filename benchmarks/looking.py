"""Listing a file of many groups, as a whole process."""

import subprocess
import sys

import h5py
import numpy as np

from .harness import QUICK, against, made, table

GROUPS = 1_000 if QUICK else 10_000
VISIT = """
import sys
import h5py

def show(name, member):
    if isinstance(member, h5py.Dataset):
        print("/" + name, member.shape, member.dtype)
    else:
        print("/" + name, "-", "group")

with h5py.File(sys.argv[1]) as file:
    file.visititems(show)
"""


def write_reads(path):
    """As a sequencer writes them: a group for each read, with a short signal."""
    signal = np.arange(100, dtype="i2")
    with h5py.File(path, "w") as file:
        for number in range(GROUPS):
            group = file.create_group(f"read_{number:05}")
            group.create_dataset("signal", data=signal, compression="gzip")


def printed(*arguments):
    return subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def same_names_shapes_and_types(ours, theirs):
    _, *rows = ours.splitlines()
    assert len(rows) == 2 * GROUPS
    assert [row.split()[:3] for row in rows] == [row.split()[:3] for row in theirs.splitlines()]


def run():
    path = made("reads_in_groups.h5", write_reads)
    result = against(
        lambda: printed("-m", "dask_hslab", "info", path),
        lambda: printed("-c", VISIT, path),
        same_names_shapes_and_types,
    )
    job = f"`dask-hslab info` on {GROUPS:,} groups of one dataset"
    return table(["Job", "Peer", "Speed-up", "Target"], [[job, "h5py's `visititems`", result, "2x"]])
