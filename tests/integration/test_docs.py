"""The code in the docs runs, and their links lead somewhere."""

import re
import runpy

import pytest
from paths import REPOSITORY_ROOT

PAGES = {
    str(p.relative_to(REPOSITORY_ROOT)): p
    for p in [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/**/*.md"))]
}


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_the_python_runs(page):
    namespace = {"__name__": "example"}
    for block in blocks(page):
        exec(compile(block, page, "exec"), namespace)


def test_the_tables_of_measurements_are_the_catalogue():
    text = PAGES["docs/metrics.md"].read_text(encoding="utf-8")
    assert runpy.run_path(REPOSITORY_ROOT / "docs/catalogue_tables.py")["with_tables"](text) == text


def test_the_shipped_studies_import_only_what_the_docs_offer_to_any_study():
    offered = PAGES["docs/studies.md"].read_text(encoding="utf-8").split("### What your code")[1]
    modules = re.findall(r"^\| `([a-z_.]+)`", offered.split("\n## ")[0], re.MULTILINE)
    for file in (REPOSITORY_ROOT / "lightning_perceptra/experiments").glob("*.py"):
        text = file.read_text(encoding="utf-8")
        imports = re.findall(r"from lightning_perceptra\.(\S+) import (.*)", text)
        for module, names in imports:
            assert f"{module}.".startswith(tuple(f"{m}." for m in ["experiments", *modules])), file
            assert not re.search(r"\b_", names), file


def test_the_tutorial_is_under_forty_lines():
    assert len(blocks("docs/tutorial.md")[0].splitlines()) < 40


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", PAGES[page].read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
