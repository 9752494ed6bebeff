"""Doctor visits in the RAND Health Insurance Experiment (statsmodels' `randhie`, public domain)."""

import pandas as pd

import ppl
from ppl import distributions as dist


@ppl.model
def visits(x: pd.DataFrame, y: pd.Series) -> None:
    alpha = ppl.assume("alpha", dist.Normal(0, 5))
    beta = ppl.assume("beta", dist.Normal(0, 1), shape=x.shape[1])
    phi = ppl.assume("phi", dist.Exponential(1))
    ppl.observe("y", dist.NegativeBinomialLogGLM(x, alpha, beta, phi), y)
