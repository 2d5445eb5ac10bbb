"""The manual's Python blocks run, a page at a time, with their time limits cut short."""

import doctest
import re
import runpy
from pathlib import Path

import pytest

from tabpack_ag import portfolio
from tabpack_core import estimators

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block that needs a cluster or a package outside our extras opens with ```py instead.
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_python_blocks_run(page):
    namespace = {"__name__": "__main__"}
    for block in BLOCK.findall(page.read_text()):
        exec(re.sub(r"time_limit=\d+", "time_limit=4", block), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_project_resolve(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("module", [estimators, portfolio])
def test_docstring_examples_run(module):
    failed, attempted = doctest.testmod(module)
    assert attempted > failed == 0


def test_the_demo_scores_its_table(capsys):
    runpy.run_path(str(ROOT / "examples" / "demo.py"))
    assert float(capsys.readouterr().out.split()[-1]) > 0.95
