"""Twelve posteriors from stan-dev/posteriordb as ppl models. Their data and reference draws are not in this project."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import ppl
from ppl import assume, deterministic, factor, observe, sum_out
from ppl import distributions as dist
from ppl.inference.arviz_versions import arviz

FOLDER = Path(os.environ.get("PPL_POSTERIORS", Path(__file__).parents[2] / "shared" / "posteriors"))
Fields = dict[str, Any]


def autoregression(d: Fields) -> None:
    alpha, beta = assume("alpha", dist.Normal(0, 10)), assume("beta", dist.Normal(0, 10), shape=d["K"])
    lags = np.column_stack([d["y"][d["K"] - k : -k] for k in range(1, d["K"] + 1)])
    observe("y", dist.NormalGLM(lags, alpha, beta, assume("sigma", dist.HalfCauchy(2.5))), d["y"][d["K"] :])


def arma(d: Fields) -> None:
    mu, phi = assume("mu", dist.Normal(0, 10)), assume("phi", dist.Normal(0, 2))
    theta, sigma = assume("theta", dist.Normal(0, 2)), assume("sigma", dist.HalfCauchy(2.5))
    residuals = d["y"] - mu - phi * jnp.append(mu, d["y"][:-1])
    errors = jax.lax.scan(lambda last, residual: (residual - theta * last,) * 2, 0.0, residuals)[1]
    factor("y", dist.Normal(0, sigma).log_prob(errors))


def flat_regression(x: np.ndarray, y: np.ndarray) -> None:
    beta = assume("beta", dist.Flat(), shape=x.shape[1])
    observe("y", dist.NormalGLM(x, 0.0, beta, assume("sigma", dist.HalfFlat())), y)


def earnings(d: Fields) -> None:
    flat_regression(np.column_stack([np.ones(d["N"]), d["height"]]), d["earn"])


def nes(d: Fields) -> None:
    ages = [d["age_discrete"] == age for age in (2, 3, 4)]
    columns = [np.ones(d["N"]), d["real_ideo"], d["race_adj"], *ages, d["educ1"], d["gender"], d["income"]]
    flat_regression(np.column_stack(columns), d["partyid7"])


def eight_schools(d: Fields) -> None:
    mu, tau = assume("mu", dist.Normal(0, 5)), assume("tau", dist.HalfCauchy(5))
    theta = deterministic("theta", mu + tau * assume("theta_trans", dist.Normal(0, 1), shape=d["J"]))
    observe("y", dist.Normal(theta, d["sigma"]), d["y"])


def garch(d: Fields) -> None:
    mu, alpha0 = assume("mu", dist.Flat()), assume("alpha0", dist.HalfFlat())
    alpha1 = assume("alpha1", dist.Beta(1, 2))  # with the next line, uniform on the triangle
    beta1 = assume("beta1", dist.Uniform(0, 1 - alpha1))
    first, shocks = float(d["sigma1"]) ** 2, alpha0 + alpha1 * (d["y"][:-1] - mu) ** 2
    variances = jax.lax.scan(lambda last, shock: (shock + beta1 * last,) * 2, first, shocks)[1]
    observe("y", dist.Normal(mu, jnp.sqrt(jnp.append(first, variances))), d["y"])


def gp_covariance(x: np.ndarray) -> jax.Array:
    rho, alpha = assume("rho", dist.Gamma(25, 4)), assume("alpha", dist.HalfNormal(2))
    return alpha**2 * jnp.exp(-((x[:, None] - x) ** 2) / (2 * rho**2))


def gp_poisson(d: Fields) -> None:
    root = jnp.linalg.cholesky(gp_covariance(d["x"]) + 1e-10 * np.eye(d["N"]))
    f = deterministic("f", root @ assume("f_tilde", dist.Normal(0, 1), shape=d["N"]))
    observe("k", dist.Poisson(jnp.exp(f)), d["k"])


def gp_regression(d: Fields) -> None:
    covariance = gp_covariance(d["x"]) + assume("sigma", dist.HalfNormal(1)) * np.eye(d["N"])
    observe("y", dist.MultivariateNormal(np.zeros(d["N"]), covariance), d["y"])


def hidden_markov(d: Fields) -> None:
    transition = jnp.stack([assume(name, dist.Dirichlet(np.ones(2))) for name in ("theta1", "theta2")])
    mu = assume("mu", dist.Ordered(dist.HalfFlat(), 2))
    factor("mu_prior", dist.Normal(np.array([3.0, 10.0]), 1).log_prob(mu))
    sum_out("z", dist.MarkovChain([0.5, 0.5], transition), lambda z: observe("y", dist.Normal(mu[z], 1), d["y"]))


def kilpisjarvi(d: Fields) -> None:
    alpha = assume("alpha", dist.Normal(d["pmualpha"], d["psalpha"]))
    beta = assume("beta", dist.Normal(d["pmubeta"], d["psbeta"]))
    observe("y", dist.Normal(alpha + beta * d["x"], assume("sigma", dist.HalfFlat())), d["y"])


def mixture(d: Fields) -> None:
    mu, sigma = assume("mu", dist.Ordered(dist.Normal(0, 2), 2)), assume("sigma", dist.HalfNormal(2), shape=2)
    theta = assume("theta", dist.Beta(5, 5))
    observe(
        "y", dist.MixtureSameFamily(dist.Categorical(jnp.stack([theta, 1 - theta])), dist.Normal(mu, sigma)), d["y"]
    )


def correlated_regression(d: Fields) -> None:
    beta = assume("beta", dist.Normal(0, 10), shape=d["D"])
    observe("y", dist.NormalGLM(d["X"], 0.0, beta, assume("sigma", dist.HalfNormal(10))), d["y"])


POSTERIORS: dict[str, Callable[[Fields], None]] = {
    "arK-arK": autoregression,
    "arma-arma11": arma,
    "earnings-earn_height": earnings,
    "eight_schools-eight_schools_noncentered": eight_schools,
    "garch-garch11": garch,
    "gp_pois_regr-gp_pois_regr": gp_poisson,
    "gp_pois_regr-gp_regr": gp_regression,
    "hmm_example-hmm_example": hidden_markov,
    "kilpisjarvi_mod-kilpisjarvi": kilpisjarvi,
    "low_dim_gauss_mix-low_dim_gauss_mix": mixture,
    "nes2000-nes": nes,
    "sblrc-blr": correlated_regression,
}


def load(name: str) -> ppl.Model:
    return ppl.model(POSTERIORS[name])(json.loads((FOLDER / name / "data.json").read_text()))


def against_reference(name: str, fit: Any) -> pd.DataFrame:
    """Per quantity: the mean's error in combined Monte Carlo standard errors, the sd's relative error, and R-hat."""
    az, rows = arviz(), {}
    mcse, rhat = az.mcse(fit), az.rhat(fit)
    for label, reference in json.loads((FOLDER / name / "reference.json").read_text()).items():
        site, _, entry = label.rstrip("]").partition("[")
        index = (..., int(entry) - 1) if entry else ...
        draws = fit.posterior[site].values[index]
        rows[label] = {
            "mean_error": abs(draws.mean() - reference["mean"])
            / np.hypot(mcse[site].values[index], reference["mcse_mean"]),
            "sd_error": abs(draws.std() / reference["sd"] - 1),
            "r_hat": float(rhat[site].values[index]),
        }
    return pd.DataFrame(rows).T
