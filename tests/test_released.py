"""What was released keeps working. The fixtures were written by tests/released.py at 3748fe2, and by
tests/released_formulas.py at bde5d28.
"""

import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest

import ppl
from ppl import distributions as dist
from ppl.inference.arviz_versions import arviz
from tests import released_formulas
from tests.conftest import ROOT
from tests.released import OPTIONS, PLOTS, harvest, public_api, walk, with_every_kind_of_data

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


@pytest.mark.integration
def test_a_walk_goes_on_in_the_coordinates_that_it_had(tmp_path):
    path = shutil.copy(FIXTURES / "checkpoint-v2-walk.sqlite", tmp_path / "run")
    saved, longer = (ppl.sample(walk(), **OPTIONS | {"draws": draws}, checkpoint=path) for draws in (20, 30))
    np.testing.assert_array_equal(longer.posterior["u"][:, :20], saved.posterior["u"])
    assert ppl.sample(walk(), resume=longer, draws=35, progress=False).posterior.sizes["draw"] == 35
    assert "whitened" not in str(longer.posterior.attrs) and "whitened" in str(
        ppl.sample(walk(), **OPTIONS).posterior.attrs
    )


def test_a_formulas_fit_predicts_as_it_did_though_its_labels_were_cut_short():
    fit, model = arviz().from_netcdf(str(FIXTURES / "fit-formula.nc")), released_formulas.trust()
    assert fit.posterior["country_level"].values.tolist() == [" Korea", " Korea", "S."]
    found = ppl.expected_outcomes(model.with_data(released_formulas.SURVEY[:6]), fit).predictions["trust"][0, -1]
    np.testing.assert_allclose(found, json.loads((FIXTURES / "formula.json").read_text())["trust"])


@pytest.mark.skipif(pd.__version__.startswith("2."), reason="pandas does not read the pickles of a later pandas")
def test_a_mode_that_lacks_the_unused_classes_gives_them_no_probability():
    mode, model = pickle.loads((FIXTURES / "mode-formula.pickle").read_bytes()), released_formulas.rating()
    two, three, five = json.loads((FIXTURES / "formula.json").read_text())["rating"]
    found = ppl.expected_outcomes(model, mode).predictions["rating"][0, 0, 0]
    np.testing.assert_allclose(found, [0, two, three, 0, five, 0], atol=1e-10)
    assert set(ppl.posterior_predictive(model, mode, seed=1).posterior_predictive["rating"].values.flat) == {2, 3, 5}
    assert "cuts[2|3]" in repr(mode) and "cuts[2|3]" in model.summary(mode).index


@pytest.mark.integration
def test_a_formulas_checkpoint_goes_on_under_the_priors_that_it_had(tmp_path):
    path = shutil.copy(FIXTURES / "checkpoint-v2-formula.sqlite", tmp_path / "run")
    options = released_formulas.OPTIONS | {"draws": 12, "checkpoint": path}
    with pytest.raises(ppl.CheckpointError, match="log density differs.*CHANGELOG"):
        ppl.sample(released_formulas.trust(), **options)
    priors = {
        name: getattr(dist, kind)(*[2] * (kind == "LKJCholesky"), *map(np.array, arguments.values()))
        for name, (kind, arguments) in json.loads((FIXTURES / "formula.json").read_text())["priors"].items()
    }
    longer = ppl.sample(released_formulas.trust(priors=priors), **options).posterior
    saved = arviz().from_netcdf(str(FIXTURES / "fit-formula.nc")).posterior  # the same run
    np.testing.assert_allclose(longer["r_town"][:, :10], saved["r_town"])
