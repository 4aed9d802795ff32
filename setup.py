"""Declare the Cython modules; everything else is in pyproject.toml."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

extensions = [
    Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        include_dirs=["dask_hslab/kernel"],
        depends=["dask_hslab/kernel/bytewise.h"],
        # The loops in bytewise.h are vectorised by the compiler, which GCC does in full only at -O3.
        extra_compile_args=["-O3"],
    )
    for source in sorted(Path("dask_hslab").rglob("*.pyx"))
]

setup(ext_modules=cythonize(extensions, language_level=3, build_dir="build"))
