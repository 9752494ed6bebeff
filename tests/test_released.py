"""What was released keeps working. The fixtures were written by tests/released.py at 3748fe2."""

import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest

import ppl
from ppl.inference.arviz_versions import arviz
from tests.conftest import ROOT
from tests.released import OPTIONS, PLOTS, harvest, public_api, with_every_kind_of_data

FIXTURES = ROOT / "tests" / "fixtures"

pytestmark = pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")


def test_every_public_name_takes_the_arguments_that_it_took():
    """A later release may add names, and parameters that have defaults and displace none."""
    current = public_api()
    for name, released in json.loads((FIXTURES / "api.json").read_text()).items():
        assert name in current
        if released:
            positional = [entry for entry in released if entry[1].startswith("POSITIONAL")]
            assert current[name][: len(positional)] == positional, name
            assert all(entry in current[name] for entry in released), name
            added = [entry for entry in current[name] if entry not in released]
            assert all(default is not None or kind.startswith("VAR") for _, kind, default in added), name


def assert_predicts_by_label(fit, values):
    """The new table has other rows, its columns reversed, and fewer categories."""
    new = PLOTS.iloc[[4, 1], ::-1].astype({"soil": str}).drop(columns="crop")
    found = ppl.posterior_predictive(harvest(new), fit, seed=1).posterior_predictive["offset"].values
    expected = values["soil"][..., [2, 0]] + values["farm"][..., [1, 1]] + values["season"][..., :1]
    np.testing.assert_allclose(found, np.broadcast_to(expected, found.shape))


def test_a_saved_fit_opens_and_predicts():
    fit = arviz().from_netcdf(str(FIXTURES / "fit.nc"))
    assert fit.posterior["beta_dim_0"].values.tolist() == ["dose", "shaded"]
    assert_predicts_by_label(fit, {name: fit.posterior[name].values for name in ("soil", "farm", "season")})


@pytest.mark.skipif(pd.__version__.startswith("2."), reason="pandas does not read the pickles of a later pandas")
def test_a_pickled_mode_opens_and_predicts():
    mode, fresh = pickle.loads((FIXTURES / "mode.pickle").read_bytes()), ppl.maximum_a_posteriori(harvest(PLOTS))
    np.testing.assert_allclose(mode.summary(), fresh.summary(), rtol=1e-5, atol=1e-7)
    assert mode.adtype == ppl.AutoReverse() and "soil[loam]" in repr(mode)
    assert_predicts_by_label(mode, mode.params)


def test_a_checkpoint_still_knows_its_tables(tmp_path):
    path = shutil.copy(FIXTURES / "checkpoint-v1-tables.sqlite", tmp_path / "run")
    resumed = ppl.sample(with_every_kind_of_data(), **OPTIONS, checkpoint=path)
    saved = arviz().from_netcdf(str(FIXTURES / "fit.nc"))  # the same run
    np.testing.assert_array_equal(resumed.posterior["beta"], saved.posterior["beta"])
