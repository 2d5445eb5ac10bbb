"""The manual's Python blocks run, a page at a time, with their time limits cut short."""

import doctest
import inspect
import re
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString

import tabarena_configs
import tabpack_ag
import tabpack_core
from tabpack_ag import inspection, portfolio
from tabpack_core import estimators, export
from tabpack_core.base.members import HYPERPARAMETERS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block that needs a cluster or a package outside our extras opens with ```py instead.
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def run_briefly(*blocks):
    namespace = {"__name__": "__main__"}
    for block in blocks:
        exec(re.sub(r"time_limit=\d+", "time_limit=3", block), namespace)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_python_blocks_run(page):
    run_briefly(*BLOCK.findall(page.read_text()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_project_resolve(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("module", [estimators, portfolio])
def test_docstring_examples_run(module):
    failed, attempted = doctest.testmod(module)
    assert attempted > failed == 0


def test_the_demo_scores_its_table(capsys):
    run_briefly((ROOT / "examples" / "demo.py").read_text())
    assert float(capsys.readouterr().out.split()[-1]) > 0.95


def public_objects():
    """Yield what the packages export, and the methods that their classes define."""
    for module in (tabpack_core, export, tabpack_ag, inspection, tabarena_configs):
        for item in (getattr(module, name) for name in module.__all__):
            if inspect.isclass(item) or inspect.isfunction(item):
                yield item
            for name, method in inspect.getmembers(item if inspect.isclass(item) else None):
                is_ours = str(getattr(method, "__module__", "")).startswith(
                    ("tabpack", "tabarena_")
                )
                is_inherited = item is tabpack_ag.TabPackModel and name != "predict_proba_oof"
                if inspect.isroutine(method) and is_ours and name[0] != "_" and not is_inherited:
                    yield method


@pytest.mark.parametrize("item", [*public_objects()], ids=lambda item: item.__qualname__)
def test_a_public_docstring_lists_the_parameters_and_the_result(item):
    doc = NumpyDocString(inspect.getdoc(item) or "")
    assert doc["Summary"]
    if item is tabpack_ag.TabPackModel or (inspect.isclass(item) and issubclass(item, Exception)):
        return
    entries = doc["Parameters"] or doc["Attributes"]
    listed = {name.strip("* ") for entry in entries for name in entry.name.split(",")}
    signature = inspect.signature(item)
    assert listed == signature.parameters.keys() - {"self"}
    if inspect.isroutine(item):
        assert bool(doc["Returns"]) == (signature.return_annotation not in (None, "None"))


def test_the_reference_agrees_with_the_docstrings():
    def names(page, heading):
        section = (ROOT / "docs" / page).read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
        return set(re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE))

    regressor, classifier = (
        NumpyDocString(inspect.getdoc(kind))
        for kind in (tabpack_core.TabPackRegressor, tabpack_core.TabPackClassifier)
    )
    fit = NumpyDocString(inspect.getdoc(tabpack_core.TabPackRegressor.fit))
    assert names("hyperparameters.md", "Of a fit") == {e.name for e in regressor["Parameters"]}
    assert names("hyperparameters.md", "Of a member") == set(HYPERPARAMETERS)
    assert names("reference.md", "Arguments of fit") == {e.name for e in fit["Parameters"]}
    assert names("reference.md", "Fitted attributes") == {e.name for e in classifier["Attributes"]}
    text = (ROOT / "docs" / "reference.md").read_text()
    assert [
        i.__name__ for i in public_objects() if not re.search(rf"[`.]{i.__name__}\b", text)
    ] == []
