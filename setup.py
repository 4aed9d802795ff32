"""Declare the Cython modules; everything else is in pyproject.toml."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

extensions = [
    Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        include_dirs=["dask_hslab/kernel"],
        depends=list(map(str, Path("dask_hslab/kernel").glob("*.h"))),
        # The loops in bytewise.h are vectorised by the compiler, which GCC does in full only at -O3.
        # Unpacking must round twice, as NumPy does, and a fused multiply-add would round once.
        # GCC vectorises it only if it may also calculate the elements that are then masked.
        extra_compile_args=["-O3", "-ffp-contract=off", "-fno-trapping-math"],
    )
    for source in sorted(Path("dask_hslab").rglob("*.pyx"))
]

setup(ext_modules=cythonize(extensions, language_level=3, build_dir="build"))
