"""Declare the Cython modules; everything else is in pyproject.toml.

Three environment variables serve the Makefile and the tests:

HSLAB_LIMITED_API
    Build for Python's limited API, so that the modules serve Python 3.11 and all later ones.
    It is not the default, because parsing HDF5 makes many small objects, and that API is slower with them.
HSLAB_CFLAGS
    Flags for the compiler that override those below, such as `-O0` or `-g`.
HSLAB_PREBUILT
    Compile nothing. It is for editable installs of a checkout whose modules are built in place.
"""

import os
import shlex
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

PACKAGE = Path("dask_hslab")
JOBS = min(os.cpu_count() or 1, 8)
IS_LIMITED = bool(os.environ.get("HSLAB_LIMITED_API"))

FLAGS = [
    # The loops in bytewise.h are vectorised by the compiler, which GCC does in full only at -O3.
    "-O3",
    # Debugging information makes the build slower, and the modules several times as large.
    "-g0",
    # Unpacking must round twice, as NumPy does, and a fused multiply-add would round once.
    "-ffp-contract=off",
    # GCC vectorises unpacking only if it may also calculate the elements that are then masked.
    "-fno-trapping-math",
    # A function outside the limited API is undeclared, and must fail here and not on import.
    "-Werror=implicit-function-declaration",
    *shlex.split(os.environ.get("HSLAB_CFLAGS", "")),
]


def declare(source: Path) -> Extension:
    headers = [str(header) for header in sorted(PACKAGE.rglob("*.h"))]
    return Extension(
        name=".".join(source.with_suffix("").parts),
        sources=[str(source)],
        include_dirs=[str(PACKAGE / "kernel")],
        depends=["setup.py", *headers],
        extra_compile_args=FLAGS,
        define_macros=[("Py_LIMITED_API", "0x030B0000")] if IS_LIMITED else [],
        py_limited_api=IS_LIMITED,
    )


def main() -> None:
    if os.environ.get("HSLAB_PREBUILT"):
        setup()
        return

    extensions = [declare(source) for source in sorted(PACKAGE.rglob("*.pyx"))]
    options = {"build_ext": {"parallel": JOBS}}
    if IS_LIMITED:
        options["bdist_wheel"] = {"py_limited_api": "cp311"}
        options["build"] = {"build_base": "build/abi3"}
    translated = cythonize(extensions, language_level=3, build_dir="build", nthreads=JOBS)
    setup(ext_modules=translated, options=options)


# Cython's worker processes may import this file.
if __name__ == "__main__":
    main()
