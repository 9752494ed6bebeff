"""What each piece of notation means, against statsmodels or sums written out by hand."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
import xarray as xr
from scipy import stats

import ppl
from ppl import distributions as dist
from ppl.formulas.correlations import Correlations


def some_values(model, seed=1):
    density = ppl.LogDensity(model, backend="jax")
    return density.constrain(np.random.default_rng(seed).normal(0, 0.4, density.dimension))


def score(model):
    return float(ppl.log_joint(model, some_values(model)))


@pytest.mark.parametrize(
    "right, theirs",
    [
        ("x * f + log(z) + flag", "x * f + np.log(z) + flag"),
        ("0 + f/x + C(g) + h", None),
        ("(f + h + x)^2 + I(z^2)", "(f + h + x)**2 + I(z**2)"),
        ("scale(x) + bs(z, df=5)", None),
        ("0 + flag + f", None),
        ("flag:x + I(z > 2):f", None),
        ("0 + flag:I(x > 0) + I(scale(z) > 0):x", "0 + flag:I(x > 0) + I(standardize(z) > 0):x"),
    ],
)
def test_fixed_terms_span_what_they_do_in_statsmodels(frame, right, theirs):
    model, reference = ppl.regression(f"y ~ {right}", frame), smf.ols(f"y ~ {theirs or right}", frame).fit()
    result = ppl.maximum_likelihood(model)
    assert result.log_likelihood == pytest.approx(reference.llf, abs=1e-4)
    assert len(result.summary()) == len(reference.params) + 1
    means = ppl.expected_outcomes(model, result).predictions["y"]
    np.testing.assert_allclose(means[0, 0], reference.fittedvalues, atol=2e-3)


def test_group_terms_offsets_and_a_formula_for_sigma(frame):
    model = ppl.regression(["y ~ x + offset(z) + (x || g) + (0 + z | h) + (1 | f/h)", "sigma ~ z + (1 | f)"], frame)
    v = {name: np.asarray(value) for name, value in some_values(model).items()}
    f, h, cell = (pd.factorize(column, sort=True)[0] for column in (frame.f, frame.h, frame.f + frame.h))
    mean = v["Intercept"] + (v["x"] + v["r_g"][frame.g, 1]) * frame.x + (1 + v["r_h"][h, 0]) * frame.z
    mean += v["r_g"][frame.g, 0] + v["r_f"][f] + v["r_f:h"][cell]
    sigma = np.exp(v["sigma_Intercept"] + v["sigma_z"] * frame.z + v["r_sigma_f"][f])
    assert float(ppl.log_likelihood(model, v)) == pytest.approx(stats.norm.logpdf(frame.y, mean, sigma).sum())
    assert "cor_g" not in v


def test_an_lkj_prior_on_correlations_has_the_known_density():
    """For three variables it is det ** (concentration - 1), over 3 pi**2 / 16 at a concentration of 2."""
    a, b, c = 0.3, -0.5, 0.1
    expected = np.log((1 + 2 * a * b * c - a**2 - b**2 - c**2) / (3 * np.pi**2 / 16))
    assert float(Correlations(3, 2.0).log_prob(np.array([a, b, c]))) == pytest.approx(expected)


@pytest.mark.integration
def test_a_smooth_follows_a_curve_and_leaves_a_line_straight():
    generator = np.random.default_rng(1)
    x, z = generator.uniform(0, 3, (2, 400))
    truth = np.sin(3 * x) + z
    model = ppl.regression("y ~ s(x) + s(z)", {"x": x, "z": z, "y": truth + generator.normal(0, 0.2, 400)})
    result = ppl.maximum_a_posteriori(model.fix({"sd_s(z)": 1e-3}))
    assert np.std(ppl.expected_outcomes(model.fix({"sd_s(z)": 1e-3}), result).predictions["y"][0, 0] - truth) < 0.06
    assert result.params["s(z)"] == pytest.approx(1, abs=0.04) and result.params["sd_s(x)"] > 0.2


def test_a_categorical_outcome(frame):
    model = ppl.regression("h ~ x + f", frame, family="categorical")
    reference = smf.mnlogit("code ~ x + f", frame.assign(code=pd.factorize(frame.h, sort=True)[0])).fit(disp=False)
    result = ppl.maximum_likelihood(model)
    assert result.params["r_x"] == pytest.approx(reference.params.loc["x", 1], abs=2e-3)
    chances = ppl.expected_outcomes(model.with_data(frame.drop(columns="h")), result).predictions["h"]
    np.testing.assert_allclose(chances[0, 0], reference.predict(), atol=1e-3)
    assert chances[chances.dims[-1]].values.tolist() == ["p", "q", "r"]


def test_a_family_of_the_users_own(frame):
    class Counts(dist.PoissonLogGLM):
        pass

    assert score(ppl.regression("n ~ x", frame, family=Counts)) == score(
        ppl.regression("n ~ x", frame, family="poisson")
    )


@pytest.mark.parametrize(
    "held",
    [
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).with_columns(pl.col("f").cast(pl.Categorical)),
        lambda frame: pl.from_pandas(frame).with_columns(pl.col("f").cast(pl.Enum(list("abcdz")))),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype({"f": pd.CategoricalDtype(list("zabcd")), "g": pd.CategoricalDtype(range(-1, 12))}),
        lambda frame: frame.astype({"f": object, "g": str, "flag": int}),
        lambda frame: frame.astype({"g": float}).assign(unused=np.nan).set_index(frame.h),
    ],
)
def test_frames_as_people_hold_them(frame, held):
    formula = "y ~ x + f + flag + (x | g)"
    assert score(ppl.regression(formula, held(frame))) == pytest.approx(score(ppl.regression(formula, frame)))


@pytest.mark.parametrize(
    "name", ["Solar.R", "blood pressure", "उम्र", "年齢", "class", "C", "sigma", "mg/dl", "a|b~c", "exit()", "_c0_"]
)
def test_odd_names_and_labels_stay_text(frame, name):
    odd = frame.rename(columns={"z": name}).assign(f=frame.f + "]:exit(){0}")
    written = name if name.replace(".", "_").isidentifier() else f"`{name}`"
    model = ppl.regression(f"y ~ {written} * f + log({written})", odd)
    assert score(model) == pytest.approx(score(ppl.regression("y ~ z * f + log(z)", frame)))
    assert name.replace("/", "÷") in repr(model)


@pytest.mark.parametrize("right", ["0 + f", "f", "C(f, contr.sum)", "0 + f:x"])
def test_labels_come_out_intact(frame, right):
    labels = ["A. a", "N. Korea", "S. Korea", "T.[1]:x", "U.S.", "a]:_c0_[", "z"]
    model = ppl.regression(f"y ~ {right}", frame.assign(f=np.resize(labels, len(frame))))
    draws = ppl.prior_predictive(model, draws=1, seed=1).prior[right.removeprefix("0 + ")]
    expected = {"f": labels[1:], "C(f, contr.sum)": labels[:-1]}.get(right, labels)
    assert draws[draws.dims[-1]].values.tolist() == expected


def test_a_transformation_inside_a_factor_learns_from_all_rows(frame):
    frame = frame.assign(x=np.resize([0.0] * 7 + [2, 3, 10], len(frame)))  # 1.5 on average; its four values, 3.75
    assert score(ppl.regression("y ~ C(center(x) > 0)", frame)) == score(ppl.regression("y ~ C(x > 1.5)", frame))


def test_default_priors_follow_the_units(frame):
    """In other units the posterior is the same, so the mode is."""
    one = ppl.maximum_a_posteriori(ppl.regression("y ~ x", frame))
    other = ppl.maximum_a_posteriori(ppl.regression("y ~ x", frame.assign(y=1e6 * frame.y, x=1e-3 * frame.x)))
    assert other.params["x"] == pytest.approx(1e9 * one.params["x"], rel=1e-3)


def test_priors_are_printed_and_replaced(frame):
    priors = {"I(x^2)": dist.Normal(3, 4), "sd_g": dist.HalfNormal(7), "cor_g": dist.LKJ(2, 5.0)}
    data = frame.assign(won=np.where(frame.flag, "yes", "no"))
    lines = repr(ppl.regression("won ~ I(x**2) + (x | g)", data, family="bernoulli", priors=priors)).splitlines()
    assert "success is 'yes'" in lines[1]
    assert {"  I(x ** 2) ~ Normal(3, 4)", "  sd_g ~ HalfNormal(7)", "  cor_g ~ LKJ(2, 5)"} <= set(lines)
    plain = ppl.regression("y ~ 0 + x", frame, priors={"x": dist.Normal(3, 4), "sigma": dist.HalfNormal(2)})
    expected = stats.norm.logpdf(1, 3, 4) + stats.halfnorm.logpdf(1, scale=2)
    assert float(ppl.log_prior(plain, {"x": 1.0, "sigma": 1.0})) == pytest.approx(expected)


@pytest.mark.integration
def test_it_is_an_ordinary_model(frame, tmp_path):
    def build():
        return ppl.regression("n ~ scale(x) + f + (1 | g)", frame, family="poisson")

    model, options = build(), {"seed": 1, "chains": 1, "draws": 20, "warmup": 20, "checkpoint": tmp_path / "run"}
    assert score(pickle.loads(pickle.dumps(model))) == score(model)
    assert "an effect of 8 levels" in ppl.LogDensity(model, backend="opencl").design
    with pytest.warns(ppl.ConvergenceWarning), ppl.ADTypeCheck(ppl.AutoForward()):
        fit = ppl.sample(model, adtype=ppl.AutoForward(), **options)
    with pytest.warns(ppl.ConvergenceWarning):
        again = ppl.sample(build(), adtype=ppl.AutoForward(), **options)
    np.testing.assert_array_equal(again.posterior["r_g"], fit.posterior["r_g"])
    assert model.summary(fit).index.tolist() == ["Intercept", "scale(x)", "f[b]", "f[c]", "f[d]", "sd_g"]
    assert len(model.summary(fit, effects=True)) == 14


@pytest.mark.parametrize(
    "code, column",
    [
        ("I(flag + (x > 0))", lambda d: 1.0 * d.flag + 1.0 * (d.x > 0)),
        ("I((z > 2) - ~flag)", lambda d: 1.0 * (d.z > 2) + d.flag - 1),
        ("I(-flag)", lambda d: -1.0 * d.flag),
        ("scale(flag * (x > 0) + (z > 2))", lambda d: stats.zscore(1.0 * d.flag * (d.x > 0) + (d.z > 2), ddof=1)),
        ("log1p(flag)", lambda d: np.log(2) * d.flag),
        ("I(x * np.exp(z > 2))", lambda d: d.x * np.where(d.z > 2, np.e, 1)),
        ("I(~np.logical_or(flag, x > 0) * z)", lambda d: np.where(d.flag | (d.x > 0), 0, d.z)),
        ("log(z, 2)", lambda d: np.log2(d.z)),
        ("log(z, base=10)", lambda d: np.log10(d.z)),
        ("np.clip(np.maximum(x, 0), 0, 1)", lambda d: d.x.clip(0, 1)),
        ("exp10(x)", lambda d: np.exp(np.log(10) * d.x)),
    ],
)
def test_arithmetic_means_what_it_says(frame, code, column):
    model = ppl.regression(f"y ~ {code}", frame)
    assert score(model) == pytest.approx(score(ppl.regression("y ~ w", frame.assign(w=column))))
    assert code in some_values(model)


def test_a_minus_removes_a_group_term(frame):
    assert list(some_values(ppl.regression("y ~ (1 | g) + x - (1|g)", frame))) == ["Intercept", "x", "sigma"]


def test_an_ordered_arrow_column_keeps_its_order(frame):
    ordered = frame.astype({"f": pd.CategoricalDtype(list("dbca"), ordered=True)})
    arrow = pa.Table.from_pandas(ordered).to_pandas(types_mapper=pd.ArrowDtype)
    assert score(ppl.regression("y ~ f", arrow)) == score(ppl.regression("y ~ f", ordered))


@pytest.mark.parametrize("backend", ["jax", "opencl"])
def test_censoring_on_both_sides(backend):
    data = {"y": [1.0, 2, 4], "x": [0.0, 1, 3], "side": ["left", "none", "right"]}
    model, values = ppl.regression("y ~ 0 + x", data, censored="side"), {"x": 0.5, "sigma": 1.0}
    expected = stats.norm.logcdf(1) + stats.norm.logpdf(1.5) + stats.norm.logsf(2.5)
    density = ppl.LogDensity(model, backend=backend)
    found = density.logdensity(density.unconstrain(values)) - ppl.log_prior(model, values)
    assert float(found) == pytest.approx(expected)
    one = xr.Dataset({name: (("chain", "draw"), [[value]]) for name, value in values.items()})
    assert float(ppl.pointwise_log_likelihood(model, one).log_likelihood["y"].sum()) == pytest.approx(expected)
    np.testing.assert_allclose(ppl.expected_outcomes(model, one).predictions["y"][0, 0], [0, 0.5, 1.5])


@pytest.mark.parametrize("days", ["t.dt.day_of_year", "(t - start) / np.timedelta64(1, 'D')"])
def test_numbers_made_from_times(frame, days):
    frame = frame.assign(t=pd.date_range("2020", periods=120), start=pd.Timestamp("2019-12-31"), w=range(1, 121))
    assert score(ppl.regression(f"y ~ poly({days}, 2)", frame)) == score(ppl.regression("y ~ poly(w, 2)", frame))


def test_a_boolean_against_its_baseline_is_named_as_a_number(frame):
    formula = "y ~ flag * x + flag * h + I(z > 2) + (flag | g)"
    model, numbers = ppl.regression(formula, frame), ppl.regression(formula, frame.astype({"flag": int}))
    values = some_values(model)
    assert repr(model) == repr(numbers) and score(model) == pytest.approx(score(numbers))
    assert [np.shape(values[name]) for name in ("flag", "flag:x", "I(z > 2)", "flag:h")] == [(), (), (), (2,)]


def test_a_boolean_has_two_group_effects_but_is_one_offset_or_outcome(frame):
    model = ppl.regression("I(x > 0) ~ 0 + offset(flag) + (0 + flag | g)", frame, family="bernoulli")
    values = some_values(model)
    odds = np.exp(frame.flag + np.asarray(values["r_g"])[frame.g, frame.flag.astype(int)])
    expected = stats.bernoulli.logpmf(1 * (frame.x > 0), odds / (1 + odds)).sum()
    assert float(ppl.log_likelihood(model, values)) == pytest.approx(expected)


@pytest.mark.parametrize("code", ["I(flag * (x > 0))", "I(+flag)", "abs(flag)"])
def test_arithmetic_on_booleans_gives_no_factor(frame, code):
    assert np.shape(some_values(ppl.regression(f"y ~ 0 + {code}", frame))[code]) == ()


@pytest.mark.parametrize("family, classes", [("categorical", 3), ("ordered", 3), ("bernoulli", 2)])
def test_an_outcome_may_be_marked_as_labels(frame, family, classes):
    frame = frame.assign(gear=3 + frame.g % classes)
    model = ppl.regression("C(gear) ~ x", frame, family=family)
    labelled = frame.assign(gear=pd.Categorical(frame.gear, ordered=True))
    assert score(model) == score(model.with_data(frame)) == score(ppl.regression("gear ~ x", labelled, family=family))


def test_column_labels_that_pandas_takes_for_the_same_stay_apart():
    y, first, second = np.random.default_rng(0).normal(size=(3, 30))
    data = pd.DataFrame(np.column_stack([y, first, second]), columns=["y", 1, True])
    slope = ppl.maximum_likelihood(ppl.regression("y ~ 0 + `True`", data)).params["True"]
    assert slope == pytest.approx(second @ y / (second @ second))
