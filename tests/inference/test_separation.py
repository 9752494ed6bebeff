"""Exactly the coefficients that a linear programme finds infinite are reported so, and the rest keep their errors."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.optimize import linprog
from statsmodels.genmod.families import Poisson

import ppl
from ppl import distributions as dist

OPTIONS = {link: {"family": "bernoulli", "link": link} for link in ("logit", "probit", "cloglog")} | {
    "binomial": {"family": "binomial", "trials": "n"},
    "poisson": {"family": "poisson"},
    "ordered": {"family": "ordered"},
    "categorical": {"family": "categorical"},
}


def generated(kind: str, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """And a matrix A, such that no row's likelihood falls along d exactly if A d >= 0."""
    generator = np.random.default_rng(seed)
    f = np.arange(rows := generator.choice([12, 24, 45])) % 3
    x = generator.normal(size=rows).round(generator.choice([0, 9]))  # ties give quasi-complete separation
    eta = generator.choice([1, 4, 10]) * x + generator.choice([0, 3]) * generator.normal(size=3)[f]
    columns, n = np.c_[np.ones(rows), f == 1, f == 2, x], generator.integers(1, 4, rows) ** (kind == "binomial")
    if kind in ("ordered", "categorical"):
        eta, units = eta + generator.logistic(size=rows), np.eye(3)
        y = np.digitize(eta, np.quantile(eta, [0.3, 0.7]))
        if kind == "ordered":
            signed = np.r_[np.c_[-columns[:, 1:], units[y, :2]][y < 2], np.c_[columns[:, 1:], -units[y, 1:]][y > 0]]
        else:
            signed = np.array([np.kron((units[y[i]] - k)[1:], columns[i]) for i in range(rows) for k in units])
    elif kind == "poisson":
        y = generator.poisson(np.exp(eta - eta.max() + 3))
        signed = np.r_[columns[y > 0], -columns]
    else:
        y = generator.binomial(n, 1 / (1 + np.exp(-eta)))
        signed = np.r_[columns[y > 0], -columns[y < n]]
    return pd.DataFrame({"y": y, "f": f, "x": x * generator.choice([1e-6, 1, 1e6]), "n": n}), signed


def count_infinite(signed: np.ndarray) -> int:
    def moves(unit: np.ndarray) -> bool:
        return linprog(unit, A_ub=-signed, b_ub=np.zeros(len(signed)), bounds=(-1, 1)).fun < -1e-6

    return sum(moves(unit) or moves(-unit) for unit in np.eye(signed.shape[1]))


def found_infinite(kind: str, frame: pd.DataFrame) -> int:
    with warnings.catch_warnings(action="ignore", category=ppl.ConvergenceWarning):
        fit = ppl.maximum_likelihood(ppl.regression("y ~ C(f) + x", frame, **OPTIONS[kind]))
    count = sum(np.isnan(errors).sum() for errors in fit.stderr.values())
    assert fit.converged == (not count) == (not fit.problems)
    return count


@pytest.mark.parametrize("kind", OPTIONS)
def test_random_data_agree_with_a_linear_programme(kind):
    cases = [generated(kind, seed) for seed in range(15)]
    expected = [count_infinite(signed) for _, signed in cases]
    assert [found_infinite(kind, frame) for frame, _ in cases] == expected
    assert any(expected) and not all(expected)


@pytest.mark.parametrize(
    ("kind", "seed"), [("logit", 17), ("probit", 17), ("probit", 51), ("cloglog", 17), ("cloglog", 51)]
)
def test_nearly_separated_data_give_no_warning(kind, seed):
    frame, signed = generated(kind, seed)
    assert count_infinite(signed) == found_infinite(kind, frame) == 0


def empty_baseline() -> pd.DataFrame:
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"f": np.tile(list("abc"), 80), "x": generator.normal(size=240), "g": np.arange(240) // 20})
    rates = np.exp(0.3 * frame["x"] + generator.normal(size=12)[frame["g"]])
    return frame.assign(y=generator.poisson(rates) * (frame["f"] != "a"))


@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_the_other_levels_keep_their_errors_when_the_baseline_is_separated(origin):
    frame, new = empty_baseline(), pd.DataFrame({"f": list("abc"), "x": 0.5})
    model = ppl.regression("y ~ f + x", frame.assign(x=origin + 100 * frame["x"]), family="poisson")
    with pytest.warns(ppl.ConvergenceWarning, match=r"No finite estimate exists for Intercept, f\[b\], f\[c\]:"):
        fit = ppl.maximum_likelihood(model)
    peer = smf.glm("y ~ f + x", frame[frame["f"] != "a"], family=Poisson()).fit(tol=1e-12).get_prediction(new[1:])
    means = ppl.marginal_means(model, fit, "f", at={"x": origin + 50}, scale="response")
    for found in (means, ppl.predict(model, fit, new.assign(x=origin + 50))):
        np.testing.assert_allclose(found["stderr"], [np.nan, *peer.se_mean], rtol=1e-5)
        np.testing.assert_allclose(found["estimate"], [0, *peer.predicted_mean], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("groups", "family", "cluster"),
    [(" + (1 | g)", "poisson", None), ("", "poisson", "g"), ("", "zero_inflated_poisson", None)],
)
def test_those_errors_are_as_without_the_separated_rows(groups, family, cluster):
    def errors(frame):
        model = ppl.regression(f"y ~ f + x{groups}", frame, family=family)
        return ppl.marginal_means(model, ppl.maximum_likelihood(model, cluster=cluster), "f", at={"x": 0})["stderr"]

    with pytest.warns(ppl.ConvergenceWarning, match="No finite estimate"):
        found = errors(frame := empty_baseline())
    np.testing.assert_allclose(found, [np.nan, *errors(frame[frame["f"] != "a"])], rtol=1e-3)


@pytest.mark.parametrize("start", [None, 0.0, -60.0])
def test_no_start_hides_separation_from_a_mixed_model(start):
    model = ppl.regression("y ~ f + x + (1 | g)", empty_baseline(), family="poisson")
    with pytest.warns(ppl.ConvergenceWarning, match="No finite estimate"):
        first = ppl.maximum_likelihood(model)
    init = first if start is None else {"Intercept": start, "f": np.full(2, -start), "x": 0.0}
    with pytest.warns(ppl.ConvergenceWarning, match=r"No finite estimate exists for Intercept, f\[b\], f\[c\]:"):
        fit = ppl.maximum_likelihood(model, init=init)
    assert not fit.converged and fit.stderr["x"] == pytest.approx(first.stderr["x"], rel=1e-4)


@pytest.mark.parametrize(("limit", "unit"), [(0, 1e-6), (100, 1), (-100, 1e6)])
def test_a_level_that_is_all_censored_has_no_estimate(limit, unit):
    frame = empty_baseline()
    frame = frame.assign(end=np.where(frame["y"] == 0, "left", "none"), y=(frame["y"] + limit) * unit)
    with pytest.warns(ppl.ConvergenceWarning, match=r"No finite estimate exists for Intercept, f\[b\], f\[c\]:"):
        ppl.maximum_likelihood(ppl.regression("y ~ f + x", frame, censored="end"))


def test_an_ordered_mixed_model_keeps_the_other_levels_errors():
    frame = empty_baseline()
    model = ppl.regression("y ~ f + x + (1 | g)", frame.assign(y=frame["y"].clip(upper=2)), family="ordered")
    with pytest.warns(ppl.ConvergenceWarning, match=r"exists for f\[b\], f\[c\], cuts\[0\|1\], cuts\[1\|2\]:"):
        fit = ppl.maximum_likelihood(model)
    means = ppl.marginal_means(model, fit, "f", at={"x": 0})
    # Without the baseline's rows, by Laplace's method written out in R. clmm agrees with gradTol=1e-9.
    assert fit.log_likelihood == pytest.approx(-128.150922, abs=1e-5)
    np.testing.assert_allclose(means["estimate"][1:], [0.542446, 0.328615], atol=1e-3)
    np.testing.assert_allclose(means["stderr"], [np.nan, 0.730551, 0.728821], rtol=1e-3)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_a_censored_baseline_leaves_a_mixed_models_other_errors_as_without_it(unit):
    def errors(frame, **options):
        model = ppl.regression("y ~ f + x + (1 | g)", frame, **options)
        return ppl.marginal_means(model, ppl.maximum_likelihood(model), "f", at={"x": 0})["stderr"]

    frame = empty_baseline()
    with pytest.warns(ppl.ConvergenceWarning, match=r"No finite estimate exists for Intercept, f\[b\], f\[c\]:"):
        found = errors(frame.assign(y=frame["y"] * unit, end=frame["f"] == "a"), censored="end")
    np.testing.assert_allclose(found / unit, [np.nan, *errors(frame[frame["f"] != "a"])], rtol=1e-3)


def test_reml_names_the_cuts_that_run_off_with_a_separated_baseline():
    frame = empty_baseline()
    model = ppl.regression("y ~ f + x + (1 | g)", frame.assign(y=frame["y"].clip(upper=2)), family="ordered")
    with pytest.raises(ppl.ModelError, match=r"no finite estimate of f\[b\], f\[c\], cuts\[0\|1\], cuts\[1\|2\]\."):
        ppl.maximum_likelihood(model, reml=True)


def test_a_level_of_one_row_is_not_separated():
    frame = pd.DataFrame({"y": [3, 1, 0, 2, 4], "f": list("abbbb")})
    fit = ppl.maximum_likelihood(ppl.regression("y ~ f", frame, family="poisson"))
    assert fit.stderr["Intercept"] == pytest.approx(3**-0.5)


def lapsing(y, eta):
    sign = 2 * y - 1
    right, wrong = jax.nn.sigmoid(sign * eta), jax.nn.sigmoid(-sign * eta)
    return jnp.log(0.1 + 0.8 * right), {"eta": sign * 0.8 * right * wrong / (0.1 + 0.8 * right)}


class LapsingGLM(dist.BernoulliLogitGLM):
    formula = dist.Formula(lapsing)


def test_a_users_family_may_run_off_against_some_of_its_rows():
    frame = pd.DataFrame({"f": np.repeat(["a", "b"], 20), "y": np.r_[np.arange(20) % 2, np.arange(20) > 0]})
    with pytest.warns(ppl.ConvergenceWarning, match=r"No finite estimate exists for f\[b\]:"):  # 95% is beyond 90%
        ppl.maximum_likelihood(ppl.regression("y ~ f", frame, family=LapsingGLM))


@pytest.mark.parametrize("seed", [7, 44])
def test_a_mean_and_a_dispersion_may_run_off_together(seed):
    """Counts so dispersed that the best fit to those above 0 is the limit, a logarithmic series."""
    generator = np.random.default_rng(seed)
    f = np.arange(rows := generator.choice([24, 60, 150])) % 3
    x = generator.normal(size=rows)
    eta, phi = 0.5 * x + generator.choice([0, 2]) * generator.normal(size=3)[f], generator.choice([0.05, 1, 1000])
    y = generator.poisson(np.exp(eta + 0.5) * generator.gamma(phi, 1 / phi, rows))
    frame = pd.DataFrame({"y": y * (generator.random(rows) > generator.choice([0, 0.3])), "f": f, "x": x})
    with pytest.warns(ppl.ConvergenceWarning):
        fit = ppl.maximum_likelihood(ppl.regression("y ~ C(f) + x", frame, family="hurdle_negative_binomial"))
    assert not fit.converged and np.isnan(fit.stderr["phi"])
