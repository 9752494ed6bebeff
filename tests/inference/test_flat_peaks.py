"""Extra zeros and outliers can flatten the peak of a group's effects, and Laplace's integral is infinite there."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import ppl
from ppl.inference.marginal import integrals

pytestmark = pytest.mark.integration

REFUSAL = "cannot integrate '{}' out.*two peaks or a flat one.*ppl.sample"


def design(seed, levels, each):
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame({"g": np.arange(levels).repeat(each), "x": generator.normal(size=levels * each)})
    return generator, frame, *generator.normal(size=(2, levels))[:, frame.g]


def outliers(seed):
    generator, frame, u, _ = design(seed, 15, 4)
    frame["y"] = 1 + 0.5 * frame.x + u + 0.7 * generator.standard_t(4, len(frame))
    return ppl.regression("y ~ x + (1 | g)", frame, family="student_t")


def extra_zeros(seed):
    generator, frame, u, v = design(seed, 30, 8)
    mean = np.exp(1 + 0.4 * frame.x + 0.7 * u) * generator.gamma(3, 1 / 3, len(frame))
    frame["y"] = generator.poisson(mean) * (generator.random(len(frame)) > special.expit(0.8 * v - 1))
    return frame, ppl.regression(["y ~ x + (1 | g)", "zero ~ (1 | g)"], frame, family="zero_inflated_negative_binomial")


@pytest.mark.parametrize("reml", [False, True])
def test_outliers_that_flatten_a_peak_are_refused(reml):
    with pytest.raises(ppl.ModelError, match=REFUSAL.format("r_g")):
        ppl.maximum_likelihood(outliers(17), reml=reml)


def test_the_refusal_names_the_term_of_the_extra_zeros():
    with pytest.raises(ppl.ModelError, match=REFUSAL.format("r_zero_g")):
        ppl.maximum_likelihood(extra_zeros(20)[1])


def test_a_flat_peak_far_from_a_mode_does_not_lose_it(monkeypatch):
    wanted = ppl.maximum_a_posteriori(extra_zeros(4)[1], starts=2)
    monkeypatch.setattr(integrals, "_SPIKE", 0.3)  # so that the search for other modes meets one
    found = ppl.maximum_a_posteriori(extra_zeros(4)[1], starts=2)
    assert found.converged and found.log_density == pytest.approx(wanted.log_density, abs=1e-4)


@pytest.mark.parametrize("seed", [16, 18])
def test_zeros_that_a_dispersion_explains_without_effects(seed):
    """The fit without effects has no extra zeros, and is a start from which no top is found."""
    frame, model = extra_zeros(seed)
    x, y = (frame[name].to_numpy().reshape(30, 8, 1, 1) for name in "xy")
    nodes, weights = special.roots_hermitenorm(31)

    def by_quadrature(p):
        mean, zero = np.exp(p[0] + p[1] * x + p[2] * nodes[:, None]), special.expit(p[3] + p[4] * nodes)
        rows = (1 - zero) * stats.nbinom.pmf(y, p[5], p[5] / (p[5] + mean)) + zero * (y == 0)
        return np.log(rows.prod(axis=1) @ weights @ weights / (2 * np.pi)).sum()

    fit, names = ppl.maximum_likelihood(model), ["Intercept", "x", "sd_g", "zero_Intercept", "sd_zero_g", "phi"]
    top = optimize.minimize(lambda p: -by_quadrature(p), [1, 0.4, 0.7, -1, 0.8, 3])
    assert fit.converged and fit.log_likelihood == pytest.approx(-top.fun, abs=0.5)
    for name, wanted in zip(names, top.x, strict=True):
        assert fit.params[name] == pytest.approx(wanted, abs=fit.stderr[name] / 2)
