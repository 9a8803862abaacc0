import doctest
import inspect
import re
import sys

import pytest
import torch

import foveal
from support import ROOT, run
from support.gpu import operator_names

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.parametrize("page", [page for page in PAGES if python_of(page)], ids=lambda page: page.name)
def test_the_python_on_each_page_runs(page, tmp_path):
    if page.name == "without-compiling.md":
        pytest.importorskip("mmengine")
    assert run(sys.executable, "-c", python_of(page) + "\nprint('done')", cwd=tmp_path).endswith("done\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert [
        link for link in re.findall(r"\]\(([^)#:]+)\)", page.read_text()) if not (page.parent / link).exists()
    ] == []


@pytest.mark.parametrize(
    "name", [name for name in foveal.__all__ if inspect.isfunction(getattr(foveal, name))] + ["MultiScaleRoIAlign"]
)
def test_each_function_has_an_example_that_holds(name):
    text = inspect.getdoc(getattr(foveal, name))
    example = doctest.DocTestParser().get_doctest(text, {"foveal": foveal, "torch": torch}, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted > failed == 0


def test_the_api_reference_builds_whole_and_without_warnings(tmp_path):
    pytest.importorskip("sphinx")
    run(sys.executable, "-m", "sphinx", "--fail-on-warning", "--builder=text", ROOT / "docs/api", tmp_path)
    functions, operators = ((tmp_path / f"{page}.txt").read_text() for page in ("python", "operators"))
    assert [name for name in foveal.__all__ if f"foveal.{name}" not in functions] == []
    assert [name for name in operator_names() if f"torch.ops.foveal.{name}(" not in operators] == []
