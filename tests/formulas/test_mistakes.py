import io

import numpy as np
import pandas as pd
import pytest

import ppl
from ppl import distributions as dist


@pytest.mark.parametrize(
    "formula, options, message",
    [
        ("y ~ flga", {}, "'flga', which is not a column.*'flag'"),
        ("y ~ lgo(z)", {}, r"calls lgo\(\).*'log'"),
        ("y ~ factor(g)", {}, r"Write C\("),
        ("y + x", {}, "needs an outcome"),
        ("y ~ x + 1 | g", {}, "brackets of its own"),
        ("y ~ x +", {}, "cannot be read"),
        ("y ~ x^2", {}, r"I\(x\*\*2\)"),
        ("y ~ x %in% f", {}, "%in% is not known. Write a:b"),
        ("y ~ I(g %in% [1, 2])", {}, "isin"),
        ("y ~ I(x > 0 & flag)", {}, r"I\(x > 0 & flag\), & and . would act before"),
        ("y ~ I(flag | g == 1)", {}, "each comparison in brackets"),
        ("y ~ poly(x, 2, raw=TRUE)", {}, "Write True"),
        ("y ~ ns(x, 3)", {}, r"write cr\("),
        ("y ~ x - offset(z)", {}, r"offset\(-x\)"),
        ("y ~ I(f.cat.codes)", {}, "would change with the levels"),
        ("y ~ np.log(z, 2)", {}, r"argument too many.*log\(x, 2\)"),
        ("y ~ sqrt(z, x)", {}, r"sqrt\(z, x\) gives sqrt\(\) an argument too many"),
        ("y ~ np.maximum(x, 0, z)", {}, "argument too many"),
        ("y ~ np.clip(x, 0, 1, z)", {}, "argument too many"),
        ("exp(y, out=z) ~ x", {}, "argument too many"),
        ("y ~ s(x, f)", {}, "only one column"),
        ("n | trials(g) ~ x", {}, "trials="),
        ("y ~ x + y", {}, "among its own predictors"),
        ("y ~ x + z + I(x - z)", {}, r"I\(x - z\) is redundant: it follows from .*x.*z"),
        ("y ~ f + I(f == 'b')", {}, "redundant: it follows from the intercept, f"),
        ("y ~ (1 | g) + (x | g)", {}, r"\(0 \+ x \| g\)"),
        ("y ~ x + (1 | z)", {}, "its own level of z"),
        ("y ~ x + site", {}, "site has only one level, 'north'"),
        ("y ~ x + (1 | site)", {}, "site has only one level"),
        ("y ~ log(x)", {}, r"log\(x\) is not finite in \d+ rows"),
        ("y ~ I(x * 1e170)", {}, r"too large to square in \d+ rows.*missing"),
        ("I(y * 1e170) ~ x + (1 | g)", {}, "too large to square"),
        ("y ~ I(x - x.mean())", {}, "depends on the other rows"),
        ("y ~ I((x > x.median()) & (z > z.median()))", {}, r"has x.median\(\).*write the number itself"),
        ("y ~ I(x - mean(x))", {}, r"depends on the other rows. Use center\("),
        ("y ~ I(0 < x < 1)", {}, r"\(x > 0\) & \(x < 1\)"),
        ("y ~ I(g in [1, 2])", {}, "isin"),
        ("y ~ C(f.map({'a': 'u', 'b': 'v'}))", {}, r"has no level in \d+ rows"),
        ("y ~ C(f, [[1], [2]])", {}, "4 levels, but contrasts for 2"),
        ("y ~ I(poly(x, 1) * center(z))", {}, "several columns with one"),
        ("y ~ 2 * x", {}, r"I\(2 \* x\)"),
        ("y ~ x + -x:z", {}, "no term on one side"),
        ("y ~ (x + z)^1.5", {}, "whole number"),
        ("y ~ (x + z", {}, "a bracket is left open"),
        ("y ~ x z", {}, "z is out of place"),
        ("y ~ x - (z + offset(z))", {}, r"offset\(-x\)"),
        ("y ~ x + (1 | 0)", {}, "a column must follow"),
        ("y | se(z) ~ x", {}, "in se="),
        ("y | resp_trunc(lb=0) ~ x", {}, "nothing for a truncated outcome"),
        ("n | rate(z) ~ x", {}, r"offset\(log"),
        ("mvbind(y, z) ~ x", {}, "one outcome"),
        ("y ~ (1 | mm(g, h))", {}, "multiple membership"),
        ("y ~ 0 + Intercept + x", {}, "Leave out 0 . Intercept"),
        ("y ~ pspline(x)", {}, r"does not know\. Make it a column first"),
        ("y ~ typed", {}, "looks like numbers.*'<0.1'"),
        ("y ~ gaps + label", {}, "3 of 120 rows.*2 in 'gaps'.*1 in 'label'"),
        ("y ~ x", {"family": "poisson"}, "whole numbers from 0, but 'y'"),
        ("n ~ x", {"family": "gamma"}, "hurdle_gamma"),
        ("f ~ x", {}, "'f' is not numbers"),
        ("C(g) ~ x", {}, "'g' is not numbers.*'categorical'"),
        ("C(f) ~ x", {"family": "ordered"}, "in no order"),
        ("C(g > 3) ~ x", {"family": "categorical"}, "Make it a column first"),
        ("f ~ x", {"family": "bernoulli"}, "4 levels"),
        ("f ~ x", {"family": "ordered"}, "in no order"),
        ("n ~ x", {"family": "binomial"}, "needs trials"),
        ("n ~ x", {"family": "binomial", "trials": "g"}, "from 0 to trials"),
        ("y ~ x", {"family": "gaussian"}, "'normal'"),
        ("y ~ z", {"weights": "x"}, "weights must be 0 or more"),
        ("y ~ x", {"censored": "f"}, "censored must hold"),
        (["y ~ x", "phi ~ x"], {}, "'phi'.*sigma"),
        ("y ~ x", {"priors": {"sgima": dist.HalfNormal(1)}}, "'sgima'.*'sigma'"),
        ("y ~ x", {"priors": {"sigma": dist.Normal(0, 1)}}, "is positive"),
    ],
)
def test_errors_are_in_the_formulas_terms(frame, formula, options, message):
    frame = frame.assign(site="north", typed=["<0.1", *frame.z[1:].map(str)], gaps=frame.x, label=frame.f)
    frame.loc[[3, 4], "gaps"], frame.loc[7, "label"] = np.nan, None
    with pytest.raises(ppl.PPLError, match=message) as caught:
        ppl.regression(formula, frame, **options)
    assert "_c" not in str(caught.value)


@pytest.mark.parametrize(
    "text, message",
    [
        ("y;x\n1;2\n", "only column is 'y;x'.*sep="),
        ("y, x\n1, 2\n", r"str\.strip"),
        ("y,z,X\n1,2,3\n", "Did you mean 'X'"),
        ("y,x (mg)\n1,2\n", "backticks"),
    ],
)
def test_a_file_that_was_misread(text, message):
    with pytest.raises(ppl.DataError, match=message):
        ppl.regression("y ~ x", pd.read_csv(io.StringIO(text)))


@pytest.mark.parametrize(
    "labels",
    [["0", "1", "2", "3+"], ["<18", "18-64", ">65"], ["0", "1", "2", "3-5"], ["(0, 5]", "(5, 9]"], ["<=50", ">50"]],
)
def test_bands_and_capped_counts_are_labels(frame, labels):
    frame = frame.assign(k=np.resize(labels, len(frame)))
    assert repr(ppl.regression("y ~ k", frame)) == repr(ppl.regression("y ~ k", frame.astype({"k": "category"})))


@pytest.mark.parametrize(
    "labels",
    [
        ["1.5", "2.25", "7.0", "n/a"],
        ["1", "2", "3", "n/a"],
        ["<5", "12", "30", "88"],
        ["<1", "1.5", "2"],
        ["1,5", "2,5"],
    ],
)
def test_measurements_with_a_stray_entry_are_not(frame, labels):
    with pytest.raises(ppl.DataError, match="looks like numbers"):
        ppl.regression("y ~ k", frame.assign(k=np.resize(labels, len(frame))))


def test_labels_that_differ_only_in_their_spaces_give_a_warning(frame):
    with pytest.warns(UserWarning, match="as separate levels"):
        ppl.regression("y ~ f", frame.replace({"f": {"a": "New York", "b": "New\N{NO-BREAK SPACE}York"}}))


@pytest.mark.parametrize(
    "formula",
    [f"y ~ {name}(t)" for name in ("", "I", "s", "center", "scale", "standardize", "offset")]
    + [f"y ~ {name}(t, df=4)" for name in ("bs", "cc", "cr", "cs")]
    + ["y ~ poly(t, 2)", "y ~ x:{t - start}", "y ~ (scale(t - start) | g)", "I(t - start) ~ x"],
)
@pytest.mark.parametrize(
    "times",
    [pd.date_range("2020", periods=120, tz=zone) for zone in (None, "UTC")] + [pd.to_timedelta(range(120), "D")],
)
def test_times_are_never_read_as_ticks(frame, formula, times):
    with pytest.raises(ppl.DataError, match=r"holds times.*pd\.Timedelta\(days=1\)"):
        ppl.regression(formula, frame.assign(t=times, start=times[0]))
