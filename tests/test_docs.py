"""The examples of the README, the manual and the docstrings run as written, and links lead somewhere."""

import doctest
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import dask_hslab as hs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# The examples of remote.md need servers, and run with the tests of remote files.
WITH_EXAMPLES = [page for page in PAGES if "```python" in page.read_text() and page.name != "remote.md"]
DOCSTRINGS = [
    docstring
    for name in hs.__all__
    if getattr(hs, name).__module__.startswith("dask_hslab")
    for docstring in doctest.DocTestFinder().find(getattr(hs, name), name, globs={})
    if docstring.examples
]


def blocks(page, language):
    return "\n".join(re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text()))


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    subprocess.run([sys.executable, "-c", blocks(page, "python")], cwd=tmp_path, check=True, timeout=300)
    for command in re.findall(r"(?m)^dask-hslab (.*)", blocks(page, "sh")):
        subprocess.run([sys.executable, "-m", "dask_hslab", *shlex.split(command)], cwd=tmp_path, check=True)


@pytest.mark.parametrize("docstring", DOCSTRINGS, ids=lambda docstring: docstring.name)
def test_examples_in_docstrings_run(docstring, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    docstring.globs.update(hs=hs, np=np, xr=xr)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(docstring).failed == 0


def test_every_public_function_has_an_example():
    functions = {name for name in hs.__all__ if name.islower()}
    assert functions - {docstring.name for docstring in DOCSTRINGS} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
