"""The ways to install the package, each in a new environment outside the checkout.

`make test-package` builds what these tests install, and runs them.
"""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
UV = Path(sys.executable).with_name("uv")
COMPILED = [source.relative_to(ROOT).with_suffix("") for source in (ROOT / "dask_hslab").rglob("*.pyx")]

SMALL_JOB = """
import importlib, sys
import h5py, numpy as np
import dask_hslab as hs

for name in sys.argv[1:]:
    file = importlib.import_module(name).__file__
    assert file.startswith(sys.prefix), file

values = np.arange(60_000.0).reshape(200, 300)
hs.to_hdf("a.h5", "x", values, chunks=(64, 64), compression="gzip", shuffle=True)
with h5py.File("a.h5") as file:
    np.testing.assert_array_equal(file["x"], values)
slab = hs.open_array("a.h5", "x")[3::7, 10:]
assert slab.plan().direct
np.testing.assert_array_equal(slab.read(), values[3::7, 10:])
"""


class Environment:
    """A new virtual environment, whose programs see neither the checkout nor a compiler."""

    def __init__(self, folder):
        self.folder = folder
        self.bin = folder / "venv/bin"
        self.python = self.bin / "python"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)

    def run(self, *command):
        variables = os.environ | {"PATH": str(self.bin)}
        for name in "PYTHONPATH", "CC":
            variables.pop(name, None)
        finished = subprocess.run(
            command, cwd=self.folder, env=variables, stdout=subprocess.PIPE, text=True, check=True
        )
        return finished.stdout

    def install_wheels(self, *requirements):
        self.run(UV, "pip", "install", "-q", "--python", self.python, "--only-binary=:all:", *requirements)

    def install_source(self, source, *options):
        """Compile with pip, as users do. The build is quick and not optimised, so it is not cached."""
        self.install_wheels("-r", ROOT / "pyproject.toml")
        pip = [sys.executable, "-m", "pip", "--python", self.python]
        subprocess.run(
            [*pip, "install", "-q", "--no-cache-dir", *options, source],
            cwd=self.folder,
            env=os.environ | {"HSLAB_CFLAGS": "-O0"},
            check=True,
        )

    def check_small_job(self):
        self.run(self.python, "-c", SMALL_JOB, *(".".join(module.parts) for module in COMPILED))


@pytest.fixture
def environment(tmp_path):
    yield Environment(tmp_path)
    shutil.rmtree(tmp_path / "venv")


def built(pattern):
    (path,) = (ROOT / "dist").glob(pattern)
    return path


def test_the_wheel_holds_the_library_and_nothing_else():
    expected = {f"{module}.abi3.so" for module in COMPILED}
    for pattern in "*.py", "*.pyi", "py.typed":
        expected.update(str(path.relative_to(ROOT)) for path in (ROOT / "dask_hslab").rglob(pattern))

    wheel = built("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        files = {entry.filename for entry in archive.infolist() if not entry.is_dir()}
    assert "-cp311-abi3-manylinux" in wheel.name
    assert {file for file in files if ".dist-info/" not in file} == expected


def test_the_wheel_runs_the_demo_without_a_compiler(environment):
    environment.install_wheels(f"{built('*.whl')}[xarray]")
    environment.check_small_job()
    assert environment.run(environment.bin / "dask-hslab", "demo").count("values agree") == 2


def test_the_sdist_builds_with_the_oldest_tools_allowed(environment):
    environment.install_source(built("*.tar.gz"), "--build-constraint", ROOT / "build/floors.txt")
    environment.check_small_job()


def test_a_git_url_installs(environment):
    environment.install_source(f"git+{ROOT.as_uri()}")
    environment.check_small_job()
