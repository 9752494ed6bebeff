"""Scalings and concavity are read from the run that checks a model, where its densities are traced too."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.distributions import transforms

import ppl
from ppl import distributions as dist
from ppl.density.concavity import concavity
from ppl.density.scalings import scalings
from ppl.density.target import Target

GROUP, Y = np.arange(12) % 3, np.linspace(-1, 1, 12)

LIKELIHOODS = {
    "normal": lambda eta: ppl.observe("y", dist.Normal(eta, 1), Y),
    "GLM": lambda eta: ppl.observe("y", dist.NormalGLM(Y[:, None], eta, np.ones(1), 1.0), Y),  # it scales z again
    "transformed": lambda eta: ppl.observe(
        "y", dist.TransformedDistribution(dist.Normal(0, 1), transforms.AffineTransform(eta, 1.0)), Y
    ),
    "summed": lambda eta: ppl.sum_out("k", dist.Bernoulli(0.5), lambda k: ppl.observe("y", dist.Normal(eta + k), Y)),
}


@pytest.mark.parametrize("compile", [True, False])
@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_they_need_no_further_run(likelihood, compile):
    runs = []

    @ppl.model
    def model():
        runs.append(sd := ppl.assume("sd", dist.HalfNormal(1)))
        LIKELIHOODS[likelihood](1 + sd**2 * ppl.assume("z", dist.Normal(0, 1), shape=3)[GROUP])

    target = Target(model(), adtype=ppl.AutoReverse(compile=compile), backend="jax")
    matrices = scalings(target)["z"].matrices({"sd": jnp.log(3.0), "z": jnp.ones(3)})
    np.testing.assert_allclose(matrices, np.full((3, 1, 1), 9.0))
    for density in (target, target.likelihood_only()):
        assert concavity(density) == (likelihood in ("normal", "GLM"), {"sd"}, False)
    assert len(runs) == 1
