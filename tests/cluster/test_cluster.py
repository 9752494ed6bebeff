"""Rows on a Dask cluster of two processes, read from Parquet files, beside the same rows in this process."""

import logging
import os
import signal
import time

import dask.array as da
import dask.dataframe as dd
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_task_stream

import ppl
from ppl import distributions as dist
from ppl.cluster.partitioning import spread_rows
from ppl.cluster.target import Shards
from tests.demos import ADTYPES, EAGER_ADTYPES, assert_same_draws, counts, regression
from tests.inference.test_long_runs import once
from tests.modelling.test_lazy import assert_paired, chain_of_steps

pytestmark = pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")
integration = pytest.mark.integration

ROWS, COLUMNS = 3001, ["age", "dose mg"]


def table():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(ROWS, 2)), columns=COLUMNS)
    frame["g"] = np.sort(generator.integers(8, size=ROWS))  # so each worker lacks some levels
    frame["site"] = pd.Categorical(np.array(list("abcdefgh"))[frame["g"]])
    frame["w"] = generator.integers(3, size=ROWS) * 0.5
    frame["y"] = generator.poisson(np.exp(0.3 * frame["age"] + generator.normal(0, 0.5, 8)[frame["g"]]))
    return frame


FRAME = table()


def saved(frame, folder):
    """In files of unequal length, each of which knows only its own categories."""
    for number, (start, stop) in enumerate([(0, 400), (400, 1900), (1900, 1900), (1900, ROWS)]):
        part = frame.iloc[start:stop]
        part.assign(site=part["site"].cat.remove_unused_categories()).to_parquet(folder / f"{number}.parquet")
    return dd.read_parquet(folder)


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def remote(client, tmp_path_factory):
    return saved(FRAME, tmp_path_factory.mktemp("rows"))


@ppl.model
def multilevel(x, site, y, w):
    alpha, scale = ppl.assume("alpha", dist.Normal(0, 5)), ppl.assume("scale", dist.HalfNormal(1))
    beta = ppl.assume("beta", dist.Normal(0, 1), shape=x.shape[1])
    u = ppl.assume("u", dist.Normal(0, scale), shape=len(site.cat.categories))
    ppl.deterministic("ratio", jnp.exp(beta))
    ppl.observe("an earlier study", dist.Normal(beta[0], 0.1), 0.25)
    ppl.observe("y", dist.PoissonLogGLM(x, alpha + u[site], beta), y, weights=w)


def bound(frame):
    return multilevel(frame[COLUMNS], frame["site"], frame["y"], frame["w"])


@pytest.fixture(scope="module")
def models(remote):
    return bound(remote), bound(FRAME)


def at_a_point(model, **options):
    density = ppl.LogDensity(model, **options)
    return np.append(*density.logdensity_and_gradient(np.linspace(-0.3, 0.4, density.dimension)))


@pytest.mark.parametrize(
    ("adtype", "backend"),
    [
        (ADTYPES[0], "opencl"),
        *(pytest.param(adtype, "auto", marks=integration) for adtype in [*ADTYPES, EAGER_ADTYPES[0]]),
    ],
    ids=repr,
)
def test_the_density_and_its_gradient(models, adtype, backend):
    with ppl.ADTypeCheck(adtype):
        found, expected = (at_a_point(model, adtype=adtype, backend=backend) for model in models)
    np.testing.assert_allclose(found, expected, rtol=1e-5 if isinstance(adtype, ppl.AutoFiniteDiff) else 1e-11)


@pytest.mark.parametrize(
    ("routine", "options"),
    [
        (ppl.maximum_a_posteriori, {}),
        pytest.param(ppl.maximum_likelihood, {"marginalize": "u"}, marks=integration),
    ],
)
@pytest.mark.filterwarnings("ignore:.*group effects")
def test_modes(models, routine, options):
    found, expected = (routine(model, backend="opencl", seed=1, **options) for model in models)
    for name, value in expected.params.items():
        np.testing.assert_allclose(found.params[name], value, rtol=0, atol=1e-8)
    pd.testing.assert_frame_equal(found.summary(), expected.summary(), rtol=1e-4)
    assert found.bic == pytest.approx(expected.bic, rel=1e-10) and found.backend == "opencl"


def test_most_round_trips_need_no_task_and_leave_no_line_in_a_log(client, models, monkeypatch):
    def tasks_for_five_gradients():
        with get_task_stream(client) as stream:
            for x in np.linspace(0, 0.1, 5):
                density.logdensity_and_gradient(np.full(density.dimension, x))
        return len(stream.data)

    density = ppl.LogDensity(models[0], backend="opencl")
    monkeypatch.setattr("ppl.cluster.round_trip.monotonic", lambda: 0.0)
    client.run(lambda: logging.getLogger("distributed.worker").setLevel("INFO"))
    assert tasks_for_five_gradients() == 0
    assert str(client.get_worker_logs()).count("_answers_held") <= 2  # each worker's first
    monkeypatch.setattr("ppl.cluster.round_trip.monotonic", lambda now=time.monotonic: now() + 60)
    assert tasks_for_five_gradients() >= 2  # so that the scheduler does not take the cluster for idle


@integration
@pytest.mark.parametrize("routine", [ppl.laplace, ppl.pathfinder, ppl.advi])
def test_approximations(remote, routine):
    found, expected = (
        routine(regression(frame[COLUMNS], frame["y"]), draws=400, seed=1).posterior["beta"]
        for frame in (remote, FRAME)
    )
    error = 4 * np.sqrt(2 / 200) * expected.std(("chain", "draw"))
    np.testing.assert_array_less(abs(found.mean(("chain", "draw")) - expected.mean(("chain", "draw"))), error)
    assert found.coords.equals(expected.coords)


@integration
def test_sampling_shares_round_trips_and_survives_a_killed_worker(client, remote, tmp_path, monkeypatch):
    model, options = regression(remote[COLUMNS], remote["y"]), {"warmup": 60, "seed": 1, "backend": "opencl"}
    batches, totals = [], Shards._totals
    monkeypatch.setattr(Shards, "_totals", lambda *given: batches.append(len(given[-1])) or totals(*given))
    whole = ppl.sample(model, draws=100, **options)
    assert np.mean(batches) > 2

    mode = ppl.maximum_likelihood(regression(FRAME[COLUMNS], FRAME["y"])).summary().iloc[1:]
    away = (whole.posterior["beta"].mean(("chain", "draw")).values - mode["estimate"]) / mode["stderr"]
    assert away.abs().max() < 4 / np.sqrt(150)

    victim = min(client.run(os.getpid).values())
    killed = once(monkeypatch, lambda chain: chain.kept < 50, lambda: os.kill(victim, signal.SIGKILL))
    ppl.sample(model, draws=50, checkpoint=tmp_path / "run", **options)
    client.wait_for_workers(2)
    again = regression(remote[COLUMNS].repartition(npartitions=2), remote["y"])
    assert killed
    assert_same_draws(ppl.sample(again, draws=100, checkpoint=tmp_path / "run", **options), whole)
    with pytest.raises(ppl.CheckpointError, match="data"):
        ppl.sample(regression(remote[COLUMNS], remote["y"] + 1), draws=100, checkpoint=tmp_path / "run", **options)

    predicted = ppl.posterior_predictive(regression(FRAME[COLUMNS].head(5)), whole, seed=1)
    assert predicted.posterior_predictive["y"].shape == (4, 100, 5)


@integration
def test_arrays_with_other_chunks_a_lazy_number_and_a_whole_frame(remote):
    x, y = counts(500, 4)
    chunked = regression(da.from_array(x, chunks=(70, 3)), da.from_array(y, chunks=200))
    np.testing.assert_allclose(at_a_point(chunked), at_a_point(regression(x, y)), rtol=1e-11)

    @ppl.model
    def centred(frame, mean):
        u = ppl.assume("u", dist.Normal(0, 1), shape=8)
        ppl.factor("terms", -((frame["age"] - mean - u[frame["g"]]) ** 2))

    found, expected = (at_a_point(centred(frame, frame["age"].mean())) for frame in (remote, FRAME))
    np.testing.assert_allclose(found, expected, rtol=1e-11)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("dose mg", np.nan, "row 2500, column 'dose mg'"),
        pytest.param("y", -1, "row 2500", marks=integration),
        pytest.param("w", -1, "row 2500", marks=integration),
        pytest.param("site", np.nan, r"(?s)test_cluster.py:.*u\[site\].*row 2500 of column 'site'", marks=integration),
    ],
)
def test_bad_data_are_named_by_their_place_in_the_whole(client, tmp_path, column, value, message):
    frame = FRAME.copy()
    frame.loc[2500, column] = value
    with pytest.raises(ppl.DataError, match=message):
        ppl.maximum_a_posteriori(bound(saved(frame, tmp_path)))


ACROSS = "depends on which rows are held together"
NOT_A_SUM = {
    "centring": (lambda b, x, y: ppl.observe("y", dist.Normal(b * (x - x.mean()), 1), y), ACROSS),
    "a count": (lambda b, x, y: ppl.observe("y", dist.Normal(b * x, 1 + 1 / len(y)), y), ACROSS),
    "a lag": (lambda b, x, y: ppl.observe("y", dist.Normal(b * np.roll(x, 1), 1), y), ACROSS),
    "a sum": (lambda b, x, y: ppl.factor("f", -jnp.sum((b * x - y) ** 2)), ACROSS),
    "a prior from the data": (lambda b, x, y: ppl.assume("c", dist.Normal(y.mean(), 1)), ACROSS),
    "a parameter per row": (lambda b, x, y: ppl.assume("c", dist.Normal(0, 1), shape=len(y)), "for each row"),
    "a value per row": (lambda b, x, y: ppl.deterministic("d", b * x), "a value for each row"),
    "some rows": (lambda b, x, y: ppl.observe("y", dist.Normal(b, 1), y[x > 0]), "weights="),
}


@pytest.mark.parametrize("case", ["centring", *(pytest.param(case, marks=integration) for case in list(NOT_A_SUM)[1:])])
def test_a_model_that_is_no_sum_over_rows_is_refused(remote, case):
    statement, message = NOT_A_SUM[case]
    model = ppl.model(lambda x, y: statement(ppl.assume("b", dist.Normal(0, 1)), x, y))(remote["age"], remote["y"])
    with pytest.raises(ppl.ModelError, match=message):
        ppl.check_model(model)


FEW_ROWS = {
    "a fill": lambda b, frame: b[0] * frame["gaps"].fillna(frame["gaps"].mean()),
    "a clip": lambda b, frame: b[0] * frame["age"].clip(upper=frame["age"].nlargest(2).min()),
    "one ordinary row": lambda b, frame: b[0] * frame["age"].mask(frame["age"] == FRAME["age"][9], frame["age"].mean()),
    "rare labels": lambda b, frame: b[frame["rare"].astype("category")],
}


@integration
@pytest.mark.parametrize("case", FEW_ROWS)
def test_so_is_one_that_reads_across_rows_to_change_a_few(client, case):
    frame = FRAME.assign(gaps=FRAME["age"].mask(FRAME.index == 7), rare="a")
    frame.loc[[7, 2990], "rare"] = "y", "z"

    @ppl.model
    def few(frame):
        ppl.observe("y", dist.Normal(FEW_ROWS[case](ppl.assume("b", dist.Normal(0, 1), shape=3), frame), 1), frame["y"])

    with pytest.raises(ppl.ModelError, match=ACROSS):
        ppl.check_model(few(dd.from_pandas(frame, 4)))


REORDERED = {
    "indexed": lambda frame: frame.set_index("w"),
    "sorted": lambda frame: frame.sort_values("w"),
    "merged": lambda frame: frame.merge(
        dd.from_pandas(pd.DataFrame({"g": range(8), "k": 1}), 3), on="g", broadcast=False
    ),
    "on disk": lambda frame: frame.shuffle("g", shuffle_method="disk"),
    "permuted": lambda frame: frame.map_partitions(lambda part: part.sample(frac=1, ignore_index=True)),
}


@integration
@pytest.mark.parametrize("case", REORDERED)
def test_columns_of_a_reordered_table_stay_paired(remote, case):
    frame, expected = REORDERED[case](remote.drop(columns="site")), at_a_point(regression(FRAME[COLUMNS], FRAME["y"]))
    np.testing.assert_allclose(at_a_point(regression(frame[COLUMNS] * 1.0, frame["y"])), expected, rtol=1e-11)
    for y in (frame["y"], frame["y"].values):
        with pytest.raises(ppl.DataError, match=r"x is an array .* \.persist\(\)"):
            at_a_point(regression(frame[COLUMNS].values, y))
    frame = frame.persist()
    np.testing.assert_allclose(at_a_point(regression(frame[COLUMNS].values, frame["y"])), expected, rtol=1e-11)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=integration) for seed in range(1, 9))])
def test_columns_stay_paired_after_any_steps(client, seed):
    spread = spread_rows(client, dict(zip("xy", chain_of_steps(seed), strict=True)))
    shares = client.gather(client.map(lambda share: [np.asarray(one).ravel() for one in share.data], spread.shares))
    assert_paired(lambda: np.concatenate(shares, axis=1))


def test_what_would_gather_the_rows_is_refused(client, remote, models):
    model = models[0]
    for call in (
        model,
        lambda: ppl.prior_predictive(model),
        lambda: ppl.log_joint(model, {}),
        lambda: ppl.regression("y ~ age", remote),
        lambda: dist.PoissonLogGLM(remote[COLUMNS], 0.0, np.zeros(2)),
    ):
        with pytest.raises(ppl.DataError, match="never gathers"):
            call()
    with pytest.raises(ppl.OptionError, match="executor spreads chains"):
        ppl.sample(model, executor=client.get_executor())
    with pytest.raises(ppl.OptionError, match="DebugContext"), ppl.DebugContext():
        ppl.maximum_a_posteriori(model)
    with pytest.raises(ppl.DataError, match="y has all 3,001 rows in memory"):
        ppl.check_model(regression(remote[COLUMNS], FRAME["y"]))
    with pytest.raises(ppl.DataError, match="x has 3,001, y has 400"):
        ppl.check_model(regression(remote[COLUMNS], remote["y"].partitions[0]))
    density = ppl.LogDensity(model, backend="opencl")
    with pytest.raises(ppl.BackendError, match="first derivatives only"):
        jax.hessian(density.logdensity)(np.zeros(density.dimension))


@integration
def test_with_no_client_they_are_loaded_and_threads_as_workers_serve_too(python):
    code = """
        import dask.array as da, numpy as np, pytest
        from distributed import Client
        import ppl
        from tests.demos import counts, regression

        x, y = counts(200)
        expected = ppl.maximum_likelihood(regression(x, y)).params["beta"]
        with pytest.warns(UserWarning, match="no distributed.Client"):
            loaded = regression(da.from_array(x), da.from_array(y))
        with Client(processes=False, n_workers=2, dashboard_address=None):
            model = regression(da.from_array(x), da.from_array(y))
            for one in (loaded, model):
                np.testing.assert_allclose(ppl.maximum_likelihood(one).params["beta"], expected, atol=1e-8)
            print(ppl.sample(model, warmup=20, draws=10, seed=1, progress=False).posterior["beta"].shape)
        with pytest.raises(ppl.BackendError, match="Client is closed"):
            ppl.maximum_likelihood(model)
    """
    assert python(code).stdout == "(4, 10, 2)\n"


@integration
def test_a_sum_over_a_discrete_variable_is_refused(remote):
    @ppl.model
    def model(y):
        rate = ppl.assume("rate", dist.Exponential(1), shape=2)
        ppl.sum_out("z", dist.Bernoulli(0.5), lambda z: ppl.observe("y", dist.Poisson(rate[z]), y))

    with pytest.raises(ppl.ModelError, match="sum_out needs its rows in this process"):
        ppl.maximum_likelihood(model(remote["y"]))
