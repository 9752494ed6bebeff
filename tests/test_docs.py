"""Run the Python samples of each page, in order, in one namespace, and check the output that it shows.

Each recipe of the cookbook runs by itself, after the imports at the top of that page.
"""

import re
from collections import Counter

import pytest

from tests.conftest import ROOT
from tests.shown_output import differences

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COOKBOOK = ROOT / "docs" / "cookbook.md"
LONG = (
    "README", "discrete", "formulas", "long-runs", "many-fits", "models", "multilevel", "nonlinear", "outcomes",
    "time-and-space", "tutorial",
)  # fmt: skip
PREAMBLE, *RECIPES = re.split(r"^## ", COOKBOOK.read_text(), flags=re.MULTILINE)


def blocks(text):
    return re.findall(r"^```(python|text)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def anchor(heading):
    """As GitHub makes it."""
    return re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-")


def samples(page):
    return [code for kind, code in blocks(page.read_text()) if kind == "python"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(text, name):
        namespace, printed, has_sampled = {"__name__": "sample"}, "", False
        for kind, block in blocks(text):
            if kind == "python":
                exec(compile(block, name, "exec"), namespace)
                printed = capsys.readouterr().out
                has_sampled |= bool(re.search(r"^[^#\n]*ppl\.sample\(", block, re.MULTILINE))
            else:
                assert not differences(block, printed, has_sampled), printed
        assert "ppl" in namespace

    return run


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.integration] * (page.stem in LONG))
        for page in PAGES
        if samples(page) and page != COOKBOOK
    ],
)
def test_samples_run(page, run):
    run(page.read_text(), page.name)


@pytest.mark.integration
@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: anchor(recipe.splitlines()[0]))
def test_a_recipe_prints_what_it_shows(recipe, run):
    assert "text" in dict(blocks(recipe))
    run(PREAMBLE + recipe, COOKBOOK.name)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    counts = Counter(map(anchor, re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)))
    return {f"{name}-{i}" if i else name for name, count in counts.items() for i in range(count)}


def test_links_lead_somewhere():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for link in re.findall(r"\]\((?!http)([^)]+)\)", prose(page)):
            path, _, fragment = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (fragment and fragment not in anchors(target)):
                broken.append(f"{page.name} links to {link}")
    assert not broken
