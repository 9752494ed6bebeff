"""The formulas behind the fixtures of bde5d28. Run at that commit, this writes them."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import ppl

ROWS = np.arange(48)
SURVEY = pd.DataFrame(
    {
        "age": 20.0 + ROWS * 7 % 31,
        "country": np.array(["N. Korea", "S. Korea", "U.S."])[ROWS % 3],
        "town": ROWS // 8,
        "trust": np.sin(ROWS**2) + ROWS % 3 + (ROWS // 8) % 2 * (2 + ROWS * 7 % 31 / 20),
        "rating": pd.Categorical(np.array([2, 3, 5, 5, 2])[ROWS % 5], [1, 2, 3, 4, 5, 6], ordered=True),
    }
)
OPTIONS = {"warmup": 60, "chains": 1, "seed": 1, "progress": False}


def trust(**options):
    return ppl.regression("trust ~ 0 + country + scale(age) + (center(age) | town)", SURVEY, **options)


def rating():
    return ppl.regression("rating ~ age", SURVEY, family="ordered")


if __name__ == "__main__":
    folder, model = Path(sys.argv[1]), trust()
    ppl.sample(model, draws=10, **OPTIONS, checkpoint=folder / "checkpoint-v2-formula.sqlite")
    (fit := ppl.sample(model, draws=10, **OPTIONS)).to_netcdf(str(folder / "fit-formula.nc"))
    (folder / "mode-formula.pickle").write_bytes(pickle.dumps(mode := ppl.maximum_likelihood(rating())))
    priors = {site.name: getattr(site.prior, "roots", site.prior) for site in model.function.parameters}
    record = {
        "trust": ppl.expected_outcomes(model, fit).predictions["trust"].values[0, -1, :6].tolist(),
        "rating": ppl.expected_outcomes(rating(), mode).predictions["rating"].values[0, 0, 0].tolist(),
        "priors": {
            name: [type(prior).__name__, {n: np.asarray(getattr(prior, n)).tolist() for n in prior.arg_constraints}]
            for name, prior in priors.items()
        },
    }
    (folder / "formula.json").write_text(json.dumps(record) + "\n")
