"""The examples of the README, the manual and the docstrings run as written, and links lead somewhere.

A page's `python` blocks, and the `dask-hslab` commands in its `sh` blocks, run in order in one process. A
`text` block right after one is what it must print, where `...` stands for anything.
"""

import doctest
import importlib
import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import xarray as xr

import dask_hslab as hs

ROOT = Path(__file__).parents[1]
PACKAGE = Path(hs.__file__).parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
LENIENCY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
END_OF_EXAMPLE = "\f"


class Example(NamedTuple):
    code: str
    output: str | None


def examples_in(page):
    pattern = r"(?ms)^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?"
    for language, code, output in (match.groups() for match in re.finditer(pattern, page.read_text())):
        if language == "sh":
            commands = re.findall(r"(?m)^dask-hslab (.*)", code)
            code = "\n".join(
                f"assert _run({shlex.split(command, comments=True)}) == 0" for command in commands
            )
        if code:
            yield Example(code, output)


def docstrings_with_examples():
    for path in sorted(PACKAGE.rglob("*.py")):
        if ">>> " not in path.read_text():
            continue
        parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
        module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
        for docstring in doctest.DocTestFinder().find(module):
            if "hs." in docstring.docstring:  # it is for users, who lack the names of the module
                docstring.globs.clear()
            if docstring.examples:
                yield docstring


# The examples of remote.md need servers, and run with the tests of remote files.
WITH_EXAMPLES = [page for page in PAGES if "```python" in page.read_text() and page.name != "remote.md"]


@pytest.mark.slow
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run_and_print_what_is_shown(page, tmp_path):
    examples = list(examples_in(page))
    script = ["from dask_hslab.cli import main as _run"]
    for example in examples:
        script += [example.code, f"print({END_OF_EXAMPLE!r})"]

    command = [sys.executable, "-c", "\n".join(script)]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=300)

    outputs = printed.replace(str(tmp_path.resolve()), "/data").split(f"{END_OF_EXAMPLE}\n")[:-1]
    for example, output in zip(examples, outputs, strict=True):
        if example.output is not None:
            assert doctest.OutputChecker().check_output(example.output, output, LENIENCY), output
    for plot in re.findall(r"\]\(images/(.*?)\)", page.read_text()):
        assert (tmp_path / plot).exists()


@pytest.mark.parametrize("docstring", list(docstrings_with_examples()), ids=lambda docstring: docstring.name)
def test_examples_in_docstrings_run(docstring, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    docstring.globs.update(hs=hs, np=np, xr=xr)
    assert doctest.DocTestRunner(verbose=False, optionflags=LENIENCY).run(docstring).failed == 0


@pytest.mark.parametrize("name", [name for name in hs.__all__ if name.islower()])
def test_a_public_function_has_an_example(name):
    assert ">>> " in inspect.getdoc(getattr(hs, name))


def test_the_reference_has_every_public_name():
    listed = re.findall(r"(?m)^\.\. \S+:: (?:dask_hslab\.)?(\w+)", (ROOT / "docs/reference.md").read_text())
    assert set(hs.__all__) - set(listed) == set()


def test_the_manual_has_every_command_and_option(capsys):
    from dask_hslab.cli import main

    def help_of(*command):
        with pytest.raises(SystemExit):
            main([*command, "--help"])
        return capsys.readouterr().out

    page = (ROOT / "docs/command-line.md").read_text()
    commands = re.findall(r"(?m)^    (\w+) ", help_of())
    assert "copy" in commands
    for command in commands:
        assert f"dask-hslab {command}" in page
        options = set(re.findall(r"--[\w-]+", help_of(command))) - {"--help"}
        assert options - set(re.findall(r"--[\w-]+", page)) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
