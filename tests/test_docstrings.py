"""Every public name of ppl's own has a docstring, with an entry for each of its arguments."""

import inspect
import re

import pytest

import ppl
from ppl.formulas.regression import RegressionModel

PUBLIC = {
    f"{module.__name__}.{name}": value
    for module in (ppl, ppl.distributions, ppl.ocl, ppl.testing)
    for name in module.__all__
    if (inspect.getmodule(value := getattr(module, name)) or inspect).__name__.startswith("ppl.")
} | {
    f"{owner.__name__}.{name}": value
    for owner in (ppl.Model, ppl.ModeResult, RegressionModel)
    for name, value in vars(owner).items()
    if inspect.isfunction(value) and not name.startswith("_")
}


def parameters(value):
    if inspect.ismodule(value) or (isinstance(value, type) and issubclass(value, BaseException)):
        return []
    return [name for name in inspect.signature(value).parameters if name != "self" and not name.startswith("_")]


def entries(docstring):
    """The names in the section `Args:`. A line that is indented further continues an entry."""
    section = re.search(r"^Args:\n((?: {4}.*\n?)+)", inspect.cleandoc(docstring), re.MULTILINE)
    return re.findall(r"^ {4}\*{0,2}(\w+): \S", section[1], re.MULTILINE) if section else []


def test_entries_are_read_from_the_arguments_alone():
    text = "Summary.\n\nArgs:\n    a: one,\n        b: not an entry.\n    **c: two.\n    d:\n\nReturns:\n    e: three."
    assert entries(text) == ["a", "c"]
    assert {"ppl.sample", "ppl.distributions.Gamma", "ppl.ocl.Device", "Model.fix"} <= PUBLIC.keys()


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_explains_each_of_its_arguments(name):
    docstring = PUBLIC[name].__doc__ or ""  # its own, where `inspect.getdoc` would give a base class's
    assert docstring.partition("\n")[0].endswith("."), "It needs a summary line."
    assert sorted(entries(docstring)) == sorted(parameters(PUBLIC[name]))
    assert "see NumPyro." not in docstring, "An argument has no meaning in distributions/arguments.py."
