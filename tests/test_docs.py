"""The examples of the README and the manual run as they are written, and their links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# The examples of remote.md need servers, and run with the tests of remote files.
WITH_EXAMPLES = [page for page in PAGES if "```python" in page.read_text() and page.name != "remote.md"]


def blocks(page, language):
    return "\n".join(re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text()))


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    subprocess.run([sys.executable, "-c", blocks(page, "python")], cwd=tmp_path, check=True, timeout=300)
    for command in re.findall(r"(?m)^dask-hslab (.*)", blocks(page, "sh")):
        subprocess.run([sys.executable, "-m", "dask_hslab", *shlex.split(command)], cwd=tmp_path, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
