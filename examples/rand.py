"""Doctor visits in the RAND Health Insurance Experiment (statsmodels' `randhie`, public domain)."""

import sys
from time import perf_counter

import arviz as az
import matplotlib
import matplotlib.pyplot as plt
import pandas as pd
from statsmodels.datasets import randhie

import ppl
from ppl import distributions as dist


@ppl.model
def visits(x: pd.DataFrame, y: pd.Series) -> None:
    alpha = ppl.assume("alpha", dist.Normal(0, 5))
    beta = ppl.assume("beta", dist.Normal(0, 1), shape=x.shape[1])
    phi = ppl.assume("phi", dist.Exponential(1))
    ppl.observe("y", dist.NegativeBinomialLogGLM(x, alpha, beta, phi), y)


def main(plot: str = "rand.png") -> None:
    frame = randhie.load_pandas().data
    model = visits(frame.drop(columns="mdvis"), frame["mdvis"])
    print(ppl.maximum_a_posteriori(model, adtype=ppl.AutoReverse()), end="\n\n")

    start = perf_counter()
    fit = ppl.sample(model, adtype=ppl.AutoReverse(), seed=1)
    seconds, ran = perf_counter() - start, fit.posterior.attrs
    print(az.summary(fit))
    print(
        f"\nSampled in {seconds:.1f} s: {ran['gradient_evaluations']:,} gradients, {ran['backend']} on {ran['device']}"
    )

    matplotlib.use("agg")
    az.plot_forest(fit, var_names=["beta"], combined=True)
    plt.savefig(plot, bbox_inches="tight")
    print(f"Saved the coefficients' intervals to {plot}")


if __name__ == "__main__":
    main(*sys.argv[1:])
