import shutil

import numpy as np
import pytest

import ppl
from ppl.inference.arviz_versions import arviz
from ppl.inference.sampling import workers
from tests.conftest import ROOT
from tests.demos import assert_same_draws, normal_mean
from tests.inference.test_multilevel import schools
from tests.released import OPTIONS as RELEASED_OPTIONS
from tests.released import with_every_kind_of_data

pytestmark = pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")

FIXTURES = ROOT / "tests" / "fixtures"
MODEL, OPTIONS = schools(), {"chains": 2, "seed": 1, "target_accept": 0.85}


@pytest.fixture(scope="module")
def short():
    return ppl.sample(MODEL, draws=40, **OPTIONS)


@pytest.fixture(scope="module")
def unbroken():
    return ppl.sample(MODEL, draws=150, **OPTIONS)


def test_a_fit_goes_on_as_an_unbroken_run_with_its_own_settings(short, unbroken):
    assert_same_draws(ppl.sample(MODEL, draws=150, resume=ppl.sample(MODEL, draws=90, resume=short)), unbroken)
    assert_same_draws(ppl.sample(MODEL, draws=40, resume=short, **OPTIONS), short)


def test_a_saved_fit_resumes(short, unbroken, tmp_path):
    ppl.pointwise_log_likelihood(MODEL, short).to_netcdf(str(tmp_path / "fit.nc"))
    assert_same_draws(ppl.sample(MODEL, draws=150, resume=arviz().from_netcdf(str(tmp_path / "fit.nc"))), unbroken)


def test_a_large_state_is_saved(tmp_path):
    model = ppl.model(lambda: ppl.assume("v", ppl.distributions.Normal(0, 1), shape=20_000))()
    ppl.sample(model, draws=2, warmup=2, chains=1, seed=1, max_tree_depth=2).to_netcdf(str(tmp_path / "fit.nc"))
    assert ppl.sample(model, draws=3, resume=arviz().from_netcdf(str(tmp_path / "fit.nc"))).posterior.sizes["draw"] == 3


@pytest.mark.parametrize("behind", [0, 50, 130])
@pytest.mark.integration
def test_a_fit_that_was_cut_short_resumes_with_every_chain(behind, unbroken, monkeypatch):
    """One chain fails before its start, in its warm-up or among its draws, once the other has drawn more."""
    take_turn, furthest = workers.take_turn, [0]

    def failing(job, chain, state):
        if chain == 1:
            furthest[0] = state.kept if state else 0
        elif (state.iteration if state else 0) >= behind:
            if furthest[0] > 45:
                raise OSError("power cut")
            return state, []
        return take_turn(job, chain, state)

    with monkeypatch.context() as patch, pytest.raises(OSError) as caught:
        patch.setattr(workers, "take_turn", failing)
        patch.setattr("ppl.inference.sampling.chain._TURN_SECONDS", 1e-4)
        patch.setattr("ppl.inference.sampling.stepper.block_size", lambda _: 4)
        ppl.sample(schools(), draws=150, **OPTIONS)
    assert_same_draws(ppl.sample(MODEL, draws=150, resume=caught.value.partial), unbroken)


def test_a_checkpoint_extends_and_gives_fewer_draws_too(short, unbroken, tmp_path):
    ppl.sample(MODEL, draws=40, checkpoint=tmp_path / "run", **OPTIONS)
    assert_same_draws(ppl.sample(MODEL, draws=150, checkpoint=tmp_path / "run", **OPTIONS), unbroken)
    fewer = ppl.sample(MODEL, draws=40, checkpoint=tmp_path / "run", **OPTIONS)
    np.testing.assert_array_equal(fewer.posterior["theta"], short.posterior["theta"])
    assert_same_draws(ppl.sample(MODEL, draws=150, resume=fewer), unbroken)


def test_a_finished_checkpoint_of_version_1_extends(tmp_path):
    path = shutil.copy(FIXTURES / "checkpoint-v1-tables.sqlite", tmp_path / "run")
    longer = ppl.sample(with_every_kind_of_data(), **RELEASED_OPTIONS | {"draws": 50}, checkpoint=path).posterior
    saved = arviz().from_netcdf(str(FIXTURES / "fit.nc")).posterior
    assert longer.sizes["draw"] == 50
    np.testing.assert_array_equal(longer["beta"].values[:, :20], saved["beta"])


def test_the_stored_forms_of_a_reparameterized_run_go_on(tmp_path):
    """Both fixtures hold `ppl.sample(MODEL, draws=20, chains=1, seed=1)`."""
    path, saved = shutil.copy(FIXTURES / "checkpoint-v2.sqlite", tmp_path), FIXTURES / "fit-with-state-v1.nc"
    saved = arviz().from_netcdf(str(saved))
    resumed = ppl.sample(MODEL, draws=30, resume=saved).posterior["theta"].values
    extended = ppl.sample(MODEL, draws=30, chains=1, seed=1, checkpoint=path).posterior["theta"].values
    np.testing.assert_array_equal(resumed[:, :20], saved.posterior["theta"])
    np.testing.assert_allclose(extended, resumed, rtol=1e-10)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (lambda fit: {"draws": 30}, "has 40 already"),
        (lambda fit: {"seed": 2}, "seed was 1 and is now 2"),
        (lambda fit: {"chains": 3}, "chains was 2"),
        (lambda fit: {"chains": 4}, "chains was 2"),  # the default, but asked for
        (lambda fit: {"adtype": ppl.AutoForward()}, "adtype was"),
        (lambda fit: {"init": fit}, "takes no init"),
        (lambda fit: {"resume": fit.isel(draw=slice(10, None))}, "sliced"),
        (lambda fit: {"resume": fit.isel(theta_dim_0=slice(None, None, -1))}, "reordered"),
        (lambda fit: {"resume": fit.isel(theta_dim_0=slice(2))}, "sliced"),
        (lambda fit: {"resume": fit.posterior}, "does not hold"),
        (lambda fit: {"resume": arviz().from_netcdf(str(FIXTURES / "fit.nc"))}, "pass it as init="),
        (lambda fit: {"model": normal_mean()}, "another model"),
    ],
)
def test_another_run_is_refused(changes, message, short):
    with pytest.raises(ppl.OptionError, match=message):
        ppl.sample(**{"model": MODEL, "resume": short} | changes(short))


def test_other_data_are_refused():
    fit = ppl.sample(normal_mean([2.0, 1.0]), draws=10, chains=1)
    with pytest.raises(ppl.OptionError, match="other data"):
        ppl.sample(normal_mean([2.0, 1.1]), resume=fit)


def test_a_changed_deterministic_site_is_refused():
    @ppl.model
    def shifted(by):
        ppl.deterministic("shifted", ppl.assume("m", ppl.distributions.Normal(0, 1)) + by)

    fit = ppl.sample(shifted(1.0), draws=10, chains=1)
    assert ppl.sample(shifted(1.0), draws=11, resume=fit).posterior["shifted"].shape == (1, 11)
    with pytest.raises(ppl.OptionError, match="a deterministic site differs"):
        ppl.sample(shifted(2.0), resume=fit)


@pytest.mark.skipif(not arviz().__version__.startswith("0."), reason="only ArviZ 0.x has concat")
def test_arviz_joins_fits_whose_states_differ_in_size(short):
    assert arviz().concat(short, ppl.sample(MODEL, draws=40, chains=1), dim="chain").posterior.sizes["chain"] == 3


@pytest.mark.parametrize("routine", [ppl.maximum_a_posteriori, ppl.laplace])
def test_init_takes_what_a_result_has_in_common_with_the_model(routine):
    @ppl.model
    def two_modes(groups, extra):
        ppl.assume(extra, ppl.distributions.Normal(0, 1))
        ppl.assume("u", ppl.distributions.Normal(0, 1), shape=groups)
        ppl.factor("f", -50 * (ppl.assume("x", ppl.distributions.Flat()) ** 2 - 1) ** 2)

    for sign in (1, -1):
        result = routine(two_modes(2, "a"), init={"x": sign}, seed=1)
        assert ppl.maximum_a_posteriori(two_modes(3, "b"), init=result).params["x"] == pytest.approx(sign)
    with pytest.raises(ppl.OptionError, match="none of this model's parameters"):
        ppl.sample(normal_mean(), init=result)


def test_init_takes_a_fit_chain_by_chain():
    @ppl.model
    def two_modes():
        x = ppl.assume("x", ppl.distributions.Flat())
        ppl.factor("f", -50 * (ppl.deterministic("square", x**2) - 1) ** 2)

    model = two_modes()
    fit = ppl.sample(model, chains=2, draws=10, init=[{"x": 1}, {"x": -1}], seed=1)
    assert np.sign(ppl.sample(model, draws=10, init=fit).posterior["x"].values[:, 0]).tolist() == [1, -1, 1, -1]
    assert ppl.maximum_a_posteriori(model, init=fit).params["x"] == pytest.approx(1)
