"""The model behind the fixtures, and a list of the public API. Run at a released commit, this writes the fixtures."""

import inspect
import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

import ppl
from ppl import distributions as dist

PLOTS = pd.DataFrame(
    {
        "dose": [0.5, 1.0, 2.0, 4.0, 1.5, 3.0],
        "shaded": [True, False, True, False, False, True],
        "soil": pd.Categorical(["clay", "sand", "loam", "sand", "clay", "loam"], ["sand", "loam", "clay"]),
        "farm": list("uvuvvu"),
        "sown": pd.date_range("2020-03-01", periods=6),
        "tag": 1_500_000_000_000_000_000 + np.arange(6),
        "rain": pd.array([3, None, 5, 1, 2, 2], "Int64"),
        "crop": [1.2, 2.9, 2.4, 5.3, 2.6, 3.4],
    },
    index=[11, 12, 13, 14, 15, 16],
)
SEASONS = pd.date_range("2020", periods=2, freq="YS", unit="ns")
OPTIONS = {"draws": 20, "warmup": 60, "chains": 1, "seed": 1, "progress": False}


@ppl.model
def harvest(plots, *unused):
    beta = ppl.assume("beta", dist.Normal(0, 2), shape=2)
    soil = ppl.assume("soil", dist.Normal(0, 1), dims={"kind": plots["soil"].cat.categories})
    farm = ppl.assume("farm", dist.Normal(0, 1), shape=2)
    season = ppl.assume("season", dist.Normal(0, 1), dims={"year": SEASONS})
    offset = ppl.deterministic("offset", soil[plots["soil"]] + farm[plots["farm"].astype("category")] + season[0])
    ppl.observe("crop", dist.NormalGLM(plots[["dose", "shaded"]], offset, beta, 0.5), plots["crop"])


@ppl.model
def walk():
    step = ppl.assume("step", dist.HalfNormal(1.0))
    ppl.observe("crop", dist.Normal(ppl.assume("u", dist.GaussianRandomWalk(step, 6)), 0.5), PLOTS["crop"].to_numpy())


def with_every_kind_of_data():
    """A checkpoint knows its data by a digest, which must not change with the way that data are held."""
    numbers = PLOTS[["dose", "shaded", "tag", "rain"]]
    return harvest(PLOTS, numbers, pl.DataFrame({"n": [1, None], "t": ["a", "b"]}), *(PLOTS[name] for name in PLOTS))


def public_api():
    """For each public name, its parameters as [name, kind, default], or null if it cannot be called."""

    def parameters(value):
        if not callable(value) or (isinstance(value, type) and issubclass(value, BaseException)):
            return None
        found = inspect.signature(value.__init__ if isinstance(value, type) else value).parameters.values()
        return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in found]

    api = {}
    for module in (ppl, ppl.distributions, ppl.ocl, ppl.testing):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if not (getattr(value, "__module__", None) or "").startswith("ppl"):
                continue
            api[path] = parameters(value)
            for owner in value.__mro__[::-1] if isinstance(value, type) else ():
                if owner.__module__.startswith("ppl"):
                    for member in [*vars(owner), *vars(owner).get("__annotations__", ())]:
                        if not member.startswith("_"):
                            found = getattr(value, member, None)
                            api[f"{path}.{member}"] = parameters(found) if inspect.isfunction(found) else None
    return api


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in sorted(public_api().items()))
    (folder / "api.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    ppl.sample(with_every_kind_of_data(), **OPTIONS, checkpoint=folder / "checkpoint-v1-tables.sqlite")
    ppl.sample(harvest(PLOTS), **OPTIONS).to_netcdf(str(folder / "fit.nc"))
    ppl.sample(walk(), **OPTIONS, checkpoint=folder / "checkpoint-v2-walk.sqlite")
    (folder / "mode.pickle").write_bytes(pickle.dumps(ppl.maximum_a_posteriori(harvest(PLOTS))))
