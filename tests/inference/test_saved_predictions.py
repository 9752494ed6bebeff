"""Fits where they meet prediction: reloaded, from another model, and on their way to ArviZ's plots."""

import warnings

import numpy as np
import pandas as pd
import pytest

import ppl
from ppl import distributions as dist
from ppl.inference.arviz_versions import arviz

LABELS = {
    "age": pd.cut([5, 30, 70], [0, 18, 65, 99]).categories,
    "day": pd.date_range("2020-01-01", periods=3, unit="ns"),
    "hour": pd.date_range("2020-01-01", periods=3, freq="h", tz="Europe/Oslo"),
    "plot": pd.MultiIndex.from_tuples([("north", 1), ("north", 2), ("south", 1)]),
    "rank": [0, 1, 2],
}


def test_a_reloaded_fit_predicts_by_label(tmp_path):
    @ppl.model
    def effects(step):
        for dim, labels in LABELS.items():
            b = ppl.assume(f"b_{dim}", dist.Normal(np.arange(3.0), 1), dims={dim: labels[::step]})
            ppl.deterministic(f"first_{dim}", b[0])

    ppl.laplace(effects(1), draws=5, seed=1).to_netcdf(path := str(tmp_path / "fit.nc"))
    fit = arviz().from_netcdf(path)
    predicted = ppl.posterior_predictive(effects(-1), fit).posterior_predictive
    for dim in LABELS:
        np.testing.assert_array_equal(predicted[f"first_{dim}"], fit.posterior[f"b_{dim}"][..., 2])


def test_parameters_that_the_model_lacks_are_named():
    @ppl.model
    def line(slope):
        mean = ppl.assume("a", dist.Normal(0, 1))
        if slope:
            mean = ppl.deterministic("mean", mean + ppl.assume("b", dist.Normal(0, 1)))
        ppl.observe("y", dist.Normal(mean, 1), 1.0)

    fit = ppl.maximum_a_posteriori(line(True))
    with pytest.warns(UserWarning, match="The fit has 'b', which"):
        ppl.posterior_predictive(line(False), fit)
    with warnings.catch_warnings(action="error", category=UserWarning):
        ppl.posterior_predictive(line(True).fix({"b": 0.0}), fit)


@pytest.mark.filterwarnings("ignore:Variables .* look discrete")
def test_arviz_plots_predictions_by_default():
    import matplotlib

    matplotlib.use("Agg")

    @ppl.model
    def ordinal(x, y):
        beta = ppl.assume("beta", dist.Normal(0, 1), shape=1)
        ppl.deterministic("eta", x @ beta)
        ppl.observe("y", dist.OrderedLogisticGLM(x, beta, np.array([-1.0, 1.0])), y)

    model = ordinal(np.linspace(-1, 1, 12)[:, None], np.arange(12) // 4)
    predicted = ppl.posterior_predictive(model, ppl.laplace(model, draws=60, seed=1), seed=1)
    assert predicted.posterior_predictive["y_probabilities"].shape == (1, 60, 12, 3)
    assert predicted.posterior_predictive["eta"].shape == (1, 60, 12)
    az = arviz()
    (az.plot_ppc_dist if hasattr(az, "plot_ppc_dist") else az.plot_ppc)(predicted)
    assert any(axes.lines for axes in matplotlib.pyplot.gcf().axes)
    matplotlib.pyplot.close("all")


TWICE = pd.date_range("2020-10-25", periods=2, freq="h", tz="UTC")  # both are 02:00 in Paris


@pytest.mark.parametrize(
    "fitted, again",
    [
        (TWICE.tz_convert("Europe/Paris"), TWICE),
        (pd.IntervalIndex.from_breaks([0, 1, 2]), pd.IntervalIndex.from_breaks([0.0, 1.0, 2.0])),
    ],
)
def test_an_equal_label_that_is_spelt_otherwise_is_no_new_level(fitted, again):
    @ppl.model
    def effects(g):
        ppl.deterministic("own", ppl.assume("u", dist.Normal(0, 1), dims={"g": g.cat.categories})[g])

    fit = ppl.laplace(effects(pd.Series(fitted, dtype="category")), draws=5, seed=1)
    predicted = ppl.posterior_predictive(effects(pd.Series(again[1:], dtype="category")), fit, new_levels="sample")
    np.testing.assert_array_equal(predicted.posterior_predictive["own"][..., 0], fit.posterior["u"][..., 1])
