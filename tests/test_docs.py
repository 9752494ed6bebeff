"""Run the Python samples of each page, in order, in one namespace, and check the output that it shows."""

import re

import pytest

from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LONG = ("README", "formulas", "long-runs", "many-fits", "multilevel", "nonlinear", "outcomes", "time-and-space")
WITH_OUTPUT = ("README", "reporting", "time-and-space")


def blocks(page):
    return re.findall(r"^```(python|text)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def samples(page):
    return [text for kind, text in blocks(page) if kind == "python"]


def words(text):
    """A number's last digit may round either way, and a heading names the device."""
    parts = re.split(r"(-?\d+\.\d+(?:e-\d+)?)|\s+", re.sub(r"jax on [^)]*", "", text))
    return [float(part) if i % 2 else part for i, part in enumerate(parts) if part]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.integration] * (page.stem in LONG))
        for page in PAGES
        if samples(page)
    ],
)
def test_samples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace, printed = {"__name__": "sample"}, []
    for kind, text in blocks(page):
        if kind == "python":
            exec(compile(text, page.name, "exec"), namespace)
            printed = words(capsys.readouterr().out)
        elif page.stem in WITH_OUTPUT:
            shown = [word if isinstance(word, str) else pytest.approx(word, rel=0.02) for word in words(text)]
            assert printed[-len(shown) :] == shown
    assert "ppl" in namespace


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
