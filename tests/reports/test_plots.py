"""The figures show the reports' numbers, and residuals are uniform only if the model is right."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ppl
from ppl import distributions as dist
from ppl.reports.residuals import quantile_residuals
from tests.reports.designs import FRAME


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_curves_are_the_marginal_means_over_the_data(mixed):
    figure = ppl.plot_effects(*mixed, "x", by="f")
    (axis,), expected = figure.axes, ppl.marginal_means(*mixed, "x", by="f", at={"x": [FRAME.x.min(), FRAME.x.max()]})
    np.testing.assert_allclose(np.ravel([line.get_ydata()[[0, -1]] for line in axis.lines]), expected["estimate"])
    np.testing.assert_allclose(axis.collections[0].get_offsets(), FRAME[FRAME.f == "low"][["x", "y"]])
    assert (axis.get_xlabel(), axis.get_ylabel(), legend(figure)) == ("x", "y", ["low", "mid", "top"])
    assert len({line.get_linestyle() for line in axis.lines}) == len({line.get_color() for line in axis.lines}) == 3


def test_classes_get_curves_and_by_gets_panels():
    model = ppl.regression("grade ~ x + a", FRAME, family="ordered")
    figure = ppl.plot_effects(model, ppl.maximum_likelihood(model), "x", by="a")
    assert [axis.get_title() for axis in figure.axes] == ["a = p", "a = q"] and legend(figure) == ["0", "1", "2"]
    np.testing.assert_allclose(sum(line.get_ydata() for line in figure.axes[1].lines), 1)


def test_labels_are_drawn_as_written():
    labels = {"low": "_first", "mid": r"$\oops$ 5%", "top": "<b>"}
    frame = FRAME.assign(f=FRAME.f.map(labels), a=FRAME.a + "$^$").rename(columns={"y": "$y_$"})
    fit = ppl.maximum_likelihood(model := ppl.regression("`$y_$` ~ f + a", frame))
    figures = ppl.plot_effects(model, fit, "a", by="f"), ppl.plot_residuals(model, fit)
    for figure in figures:
        figure.savefig(io.BytesIO())  # which would fail on such mathematics
    assert sorted(text.replace(r"\$", "$") for text in legend(figures[0])) == sorted(labels.values())


def simulated(rows=2000):
    rng = np.random.default_rng(3)
    x, g = rng.normal(size=rows), rng.integers(rows // 4, size=rows)
    eta = 1 + x / 2 + rng.normal(0, 0.7, rows // 4)[g]
    time, end = np.exp(eta) * rng.weibull(2, rows), rng.exponential(4, rows)
    columns = {"count": rng.poisson(np.exp(eta)), "time": np.minimum(time, end), "alive": time > end}
    return pd.DataFrame(
        {
            "x": x,
            "g": g,
            "y": eta + rng.normal(size=rows),
            "grade": np.digitize(x + rng.logistic(size=rows), [0, 1]) + 3,
        }
        | columns
    )


@pytest.mark.parametrize(
    ("formula", "options", "is_right"),
    [
        ("y ~ x + (1 | g)", {}, True),
        ("count ~ x + (1 | g)", {"family": "poisson"}, True),
        ("time ~ x + (1 | g)", {"family": "weibull", "censored": "alive"}, True),
        ("grade ~ x", {"family": "ordered"}, True),
        ("count ~ x", {"family": "poisson"}, False),
        ("time ~ x", {}, False),
    ],
)
def test_residuals_are_uniform_if_the_model_is_right(formula, options, is_right):
    model = ppl.regression(formula, simulated(), **options)
    p_value = stats.kstest(quantile_residuals(model, ppl.maximum_likelihood(model)).values, "uniform").pvalue
    assert p_value > 0.01 if is_right else p_value < 1e-6


def test_residuals_of_draws_and_of_a_model_by_hand(sampled):
    @ppl.model
    def level(y):
        ppl.observe("y", dist.Normal(ppl.assume("mean", dist.Flat()), 1.5), y)

    fit = ppl.maximum_likelihood(level(FRAME.y))
    exact = stats.norm.cdf(FRAME.y, FRAME.y.mean(), 1.5)
    np.testing.assert_allclose(quantile_residuals(level(FRAME.y), fit).values, exact, atol=4 * 0.5 / np.sqrt(250))
    assert len(ppl.plot_residuals(*sampled).axes[1].collections[0].get_offsets()) == 150


def test_a_weight_counts_as_that_many_residuals():
    frame = pd.DataFrame({"y": np.arange(12), "w": np.round(2000 * stats.poisson.pmf(np.arange(12), 3))})
    model = ppl.regression("y ~ 1", frame, family="poisson", weights="w")
    found = quantile_residuals(model, ppl.maximum_likelihood(model)).values
    assert len(found) == frame.w.sum() and stats.kstest(found, "uniform").pvalue > 0.01


def test_counts_are_drawn_at_the_exposure_of_their_means():
    model = ppl.regression("count ~ x + offset(log(t))", FRAME, family="poisson")
    (axis,) = ppl.plot_effects(model, ppl.maximum_likelihood(model), "x").axes
    np.testing.assert_allclose(axis.collections[0].get_offsets()[:, 1], FRAME["count"] / FRAME.t * FRAME.t.mean())
