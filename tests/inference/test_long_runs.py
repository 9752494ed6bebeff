import multiprocessing
import os
import signal
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import jax
import numpy as np
import pyopencl as cl
import pytest

import ppl
from ppl import distributions as dist
from ppl.inference import results
from ppl.inference.sampling import diagnostics
from ppl.inference.sampling.state import Chain
from ppl.ocl import launch
from tests.demos import assert_moments, assert_same_draws, counts, regression

pytestmark = pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")

MODEL = regression(*counts())
OPTIONS = {"backend": "opencl", "draws": 300, "chains": 2, "seed": 1}


@pytest.fixture(scope="module")
def local():
    return ppl.sample(MODEL, **OPTIONS)


def once(monkeypatch, condition, action):
    """Act when the driver first records a chain that meets the condition."""
    record, done = Chain.record, []

    def recording(chain, *arguments):
        record(chain, *arguments)
        if not done and condition(chain):
            done.append(action())

    monkeypatch.setattr(Chain, "record", recording)
    return done


@pytest.fixture
def interrupt():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    yield lambda: os.kill(os.getpid(), signal.SIGINT)
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_returns_the_draws_so_far(local, interrupt, monkeypatch):
    once(monkeypatch, lambda chain: chain.kept, interrupt)
    with pytest.warns(ppl.ConvergenceWarning, match="interrupted"):
        draws = ppl.sample(MODEL, **OPTIONS | {"draws": 10**7, "chains": 1}).posterior["alpha"].values[0]
    assert 0 < len(draws) < 10**7
    np.testing.assert_array_equal(draws[:300], local.posterior["alpha"].values[0, : len(draws)])
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_during_warm_up_raises(interrupt, monkeypatch):
    once(monkeypatch, lambda chain: chain.state.iteration, interrupt)
    with pytest.raises(KeyboardInterrupt):
        ppl.sample(MODEL, **OPTIONS, warmup=10**7)


@pytest.mark.parametrize(("module", "name", "presses"), [(results, "fit", 2), (diagnostics, "problems", 1)])
def test_ctrl_c_after_the_last_draw_loses_none(module, name, presses, local, interrupt, monkeypatch):
    function = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: ([interrupt() for _ in range(presses)], function(*given))[1])
    with pytest.warns(ppl.ConvergenceWarning, match="checks for convergence were interrupted"):
        assert_same_draws(ppl.sample(MODEL, **OPTIONS), local)


def test_an_executor_that_is_shut_down_keeps_the_draws(monkeypatch):
    with ThreadPoolExecutor(1) as pool, pytest.raises(ppl.BackendError, match="no more work") as caught:
        once(monkeypatch, lambda chain: chain.kept, lambda: pool.shutdown(wait=False))
        ppl.sample(MODEL, **OPTIONS | {"draws": 10**6}, executor=pool)
    assert caught.value.partial.posterior.sizes["draw"]


def test_a_pool_that_breaks_between_turns_is_reported_as_a_lost_worker(monkeypatch):
    def refuse(*_):
        raise BrokenProcessPool("A child process terminated abruptly")

    with ThreadPoolExecutor(1) as pool, pytest.raises(ppl.BackendError, match="worker was lost.*abruptly") as caught:
        once(monkeypatch, lambda chain: chain.kept, lambda: monkeypatch.setattr(pool, "submit", refuse))
        ppl.sample(MODEL, **OPTIONS | {"draws": 10**6}, executor=pool)
    assert isinstance(caught.value.__cause__, BrokenProcessPool) and caught.value.partial.posterior.sizes["draw"]


def test_cancelled_work_is_no_hang():
    class Cancelling(Executor):
        def submit(self, *_):
            (future := Future()).cancel()
            return future

    with pytest.raises(ppl.BackendError, match="cancelled"):
        ppl.sample(MODEL, **OPTIONS, executor=Cancelling())


def test_any_error_carries_the_draws(monkeypatch):
    once(monkeypatch, lambda chain: chain.kept, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError) as caught:
        ppl.sample(MODEL, **OPTIONS)
    assert caught.value.partial.posterior.sizes["draw"]


def test_a_model_that_calls_a_solver_of_its_own():
    double = jax.custom_jvp(
        lambda a: jax.pure_callback(lambda v: 2 * np.asarray(v), jax.ShapeDtypeStruct((), float), a)
    )
    double.defjvps(lambda tangent, *_: 2 * tangent)
    model = ppl.model(lambda: ppl.deterministic("twice", double(ppl.assume("a", dist.Normal(1, 1)))))()
    assert_moments(ppl.sample(model, draws=np.uint8(250), chains=1, seed=1), "twice", 2, 2)


def lose_device(*_):
    raise cl.RuntimeError("clEnqueueNDRangeKernel failed: OUT_OF_RESOURCES")


def test_a_failed_launch_keeps_its_cause_and_the_draws(monkeypatch):
    once(monkeypatch, lambda chain: chain.kept, lambda: monkeypatch.setattr(launch._Pass, "run", lose_device))
    with pytest.raises(ppl.BackendError, match="OUT_OF_RESOURCES") as caught:
        ppl.sample(MODEL, **OPTIONS | {"draws": 10**6})
    assert isinstance(caught.value.__cause__, cl.RuntimeError)
    assert np.isfinite(caught.value.partial.posterior["alpha"]).all() and caught.value.partial.posterior.sizes["draw"]


@pytest.mark.parametrize("adtype", [ppl.AutoReverse(), ppl.AutoReverse(compile=False)], ids=repr)
def test_a_failed_launch_in_an_optimiser(adtype, monkeypatch):
    monkeypatch.setattr(launch._Pass, "run", lose_device)
    with pytest.raises(ppl.BackendError, match="OUT_OF_RESOURCES"):
        ppl.maximum_likelihood(MODEL, adtype=adtype, backend="opencl")


def test_one_thread_gives_the_same_draws(local):
    with ThreadPoolExecutor(1) as pool:
        assert_same_draws(ppl.sample(MODEL, **OPTIONS, executor=pool), local)


def test_a_process_gives_the_same_draws_and_its_evidence_of_ad(local):
    seen = []
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with pool, ppl.CallbackContext(differentiated=seen.append):
        assert_same_draws(ppl.sample(MODEL, **OPTIONS, executor=pool), local)
    assert len(seen) > 2 and {derivative.mode for derivative in seen} == {"reverse mode"}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_are_refused(local):
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool,
        pytest.raises(ppl.BackendError, match="spawn"),
    ):
        ppl.sample(MODEL, **OPTIONS, executor=pool)


@pytest.mark.integration
def test_a_dask_cluster_survives_a_killed_worker(monkeypatch):
    from distributed import Client, LocalCluster

    options = OPTIONS | {"draws": 4000}
    expected = ppl.sample(MODEL, **options)
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:

        def kill_a_busy_worker():
            busy = max(client.processing().items(), key=lambda entry: len(entry[1]))[0]
            os.kill(processes[busy], signal.SIGKILL)

        processes = client.run(os.getpid)
        killed = once(monkeypatch, lambda chain: 0 < chain.kept < 4000, kill_a_busy_worker)
        fit = ppl.sample(MODEL, **options, executor=client.get_executor())
    assert killed and fit.posterior.attrs["backend"] == "opencl"
    assert_same_draws(fit, expected)
