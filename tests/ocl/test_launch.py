import gc
import shutil
import subprocess
import sys
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.distributions import constraints

import ppl
from ppl import distributions as dist
from ppl.ocl.plan import Plan
from ppl.ocl.runtime import collect_deleted_models
from ppl.ocl.shards import ShardedSum
from ppl.ocl.sharing import SharedLaunches
from tests.conftest import ROOT
from tests.demos import counts, regression
from tests.distributions.test_families import Case, assert_close, on_kernels


@pytest.fixture
def since():
    """How far each counter has moved since the test began."""
    before = ppl.ocl.counters()
    return lambda: ppl.ocl.Counters(*np.subtract(ppl.ocl.counters(), before))


def test_one_launch_per_gradient_and_one_upload_of_x(since):
    model = regression(*counts(seed=11))
    density = ppl.LogDensity(model, backend="opencl")
    jax.block_until_ready(
        jax.jit(lambda x: jax.lax.fori_loop(0, 7, lambda _, v: v + 1e-3 * density.logdensity_and_gradient(v)[1], x))(
            np.zeros(3)
        )
    )
    assert since().launches == 7
    ppl.LogDensity(model, backend="opencl", adtype=ppl.AutoForward(compile=False)).logdensity_and_gradient(np.zeros(3))
    assert since().launches == 8
    ppl.maximum_likelihood(model, backend="opencl")
    assert since().x_uploads == 1


def test_an_x_built_inside_the_model_crosses_once(since):
    @ppl.model
    def centred(x, y):
        ppl.observe("y", dist.PoissonLogGLM(jnp.tanh(x - x.mean(0)), 0.0, ppl.assume("b", dist.Flat(), shape=2)), y)

    model = centred(*counts(seed=12))
    assert (
        ppl.maximum_likelihood(model, backend="opencl").converged
        and ppl.maximum_a_posteriori(model, backend="opencl").converged
    )
    assert since().x_uploads == 1


def test_the_kernel_is_a_custom_vjp_and_computes_only_what_is_wanted():
    case = Case("NormalGLM", vectors=True, seed=1)
    assert "custom_vjp" in str(jax.make_jaxpr(case.total("opencl"))(case.point()))
    for names, per_row in ((["beta"], "0,0"), (["beta", "y"], "1,37")):
        jaxpr = jax.make_jaxpr(jax.grad(case.total("opencl")))(case.point(*names))
        assert f"f64[{per_row}] = opencl_glm" in str(jaxpr)


@on_kernels
@pytest.mark.parametrize(("family", "columns"), [("OrderedLogisticGLM", 3), ("NegativeBinomialLogGLM", 150)])
def test_a_batch_takes_one_launch_and_gives_the_same_bits(family, columns, backend, since):
    case = Case(family, 300, columns, vectors=True, seed=2)
    gradient = jax.value_and_grad(case.total(backend))
    batch = {name: np.stack([value + i / 50 for i in range(5)]) for name, value in case.point("beta", "alpha").items()}
    together = jax.block_until_ready(jax.jit(jax.vmap(gradient))(batch))
    assert since().launches == 1
    for i in (0, 4, 4):
        alone = jax.jit(gradient)({name: values[i] for name, values in batch.items()})
        jax.tree.map(lambda a, b, i=i: np.testing.assert_array_equal(a[i], b), together[1], alone[1])
        assert float(together[0][i]) == pytest.approx(float(alone[0]), rel=1e-14)


def test_nested_batches_with_an_x_that_varies():
    case = Case("PoissonLogGLM")

    def run(backend):
        def total(scale, shift):
            return case.total(backend)({"x": case.arguments["x"] * scale, "alpha": shift})

        return jax.jit(jax.vmap(jax.vmap(jax.grad(total, (0, 1)), (0, None)), (None, 0)))(
            np.array([0.5, 1]), np.arange(3.0)
        )

    assert_close(run("opencl"), run("jax"))


def test_threads_get_their_own_answers(backend, compilations):
    density = ppl.LogDensity(regression(*counts(3000)), backend=backend)
    points = np.random.default_rng(0).normal(size=(200, 3))
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda x: density.logdensity_and_gradient(x)[1], points))
    assert compilations.count("jit(alone)") == 1  # on CUDA, two compilations of one program may round differently
    np.testing.assert_array_equal(found, [density.logdensity_and_gradient(x)[1] for x in points])


@on_kernels
def test_threads_that_wait_for_a_kernel_share_one_launch(backend, monkeypatch, since):
    """The first launch is held until the other threads queue behind it, so nothing depends on timing.

    The model is not compiled, since XLA may run no more programs at once than there are cores.
    """
    density = ppl.LogDensity(regression(*counts()), backend=backend, adtype=ppl.AutoReverse(compile=False))
    points = np.random.default_rng(0).normal(size=(4, 3))
    alone = [density.logdensity_and_gradient(x)[1] for x in points]
    held, launch, before = threading.Event(), ShardedSum._launch, since().launches

    def launch_once_the_others_wait(launcher, members):
        if not held.is_set():
            held.set()
            give_up = time.monotonic() + 30
            while len(launcher._shared._waiting) < 3 and time.monotonic() < give_up:
                time.sleep(0.001)
        launch(launcher, members)

    monkeypatch.setattr(ShardedSum, "_launch", launch_once_the_others_wait)
    with ThreadPoolExecutor(4) as pool:
        first = pool.submit(density.logdensity_and_gradient, points[0])
        assert held.wait(30)
        others = list(pool.map(density.logdensity_and_gradient, points[1:]))
    assert since().launches - before == 2
    np.testing.assert_array_equal([gradient for _, gradient in [first.result(), *others]], alone)


@on_kernels
def test_a_matrix_over_the_largest_buffer_is_split(backend):
    case = Case("NormalGLM", 1001, 12, vectors=True, seed=1)
    small = replace(backend, max_buffer=20_000)
    case.check(small, "beta", "alpha", "sigma")
    distribution = case.distribution(small)
    distribution.total_log_prob(case.arguments["y"])
    assert len(distribution._plans[0].chunks) > 3


def test_a_matrix_over_the_devices_memory(device, monkeypatch, caplog):
    small, model = replace(device, memory=10**6), regression(*counts(100_000))
    with pytest.raises(ppl.BackendError, match="2.4 MB.*1 MB.*backend='jax'"):
        ppl.LogDensity(model, backend=small)
    monkeypatch.setattr("ppl.ocl.selection.default_device", lambda: small)
    assert ppl.LogDensity(model).backend == "jax"
    assert "using JAX" in caplog.text


@pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")
def test_device_memory_is_freed_with_the_model(monkeypatch):
    own, allocate = weakref.WeakSet(), Plan.allocate  # the process's total also moves with other tests' garbage
    monkeypatch.setattr(Plan, "allocate", lambda *given: own.add(buffer := allocate(*given)) or buffer)
    model = regression(*counts(5000, seed=13))
    kept = [ppl.maximum_a_posteriori(model, backend="opencl"), ppl.sample(model, backend="opencl", draws=5, warmup=5)]
    size, total = sum(buffer.size for buffer in own), ppl.ocl.counters().device_bytes
    assert size > 5000 * 2 * 8
    del model
    gc.collect()
    assert not own and ppl.ocl.counters().device_bytes <= total - size and len(kept) == 2


SCRIPT = """
@ppl.model
def counted(x, y):
    ppl.observe("y", dist.PoissonLogGLM(x, 0.0, ppl.assume("b", dist.Normal(0, 1), shape=2)), y)

model = counted(*data)
ppl.maximum_a_posteriori(model, backend=device)
"""


@pytest.mark.integration
def test_a_model_that_only_its_own_globals_hold_makes_room_for_the_next(device, jax_holds_nothing):
    collect_deleted_models()
    room_for_one = replace(device, memory=ppl.ocl.counters().device_bytes + 700_000)
    gc.disable()
    try:
        for seed in (14, 15):
            exec(SCRIPT, {"ppl": ppl, "dist": dist, "data": counts(20_000, seed=seed), "device": room_for_one})
        assert 20_000 * 3 * 8 < ppl.ocl.counters().device_bytes <= room_for_one.memory
    finally:
        gc.enable()


def test_x_is_not_copied_beyond_the_snapshot_and_the_device():
    x, y = counts(20_000, 300)
    ppl.LogDensity(regression(x[:9], y[:9]), backend="opencl").logdensity_and_gradient(np.zeros(301))
    tracemalloc.start()
    try:
        ppl.LogDensity(regression(x, y), backend="opencl").logdensity_and_gradient(np.zeros(301))
        assert x.nbytes < tracemalloc.get_traced_memory()[1] < 2.3 * x.nbytes
    finally:
        tracemalloc.stop()


def test_an_interrupted_launch_is_not_served_later():
    def interrupted(_):
        raise KeyboardInterrupt

    shared, served = SharedLaunches(waits_for_others=False), []
    with pytest.raises(KeyboardInterrupt):
        shared.run(["abandoned"], interrupted)
    shared.run(["next"], served.extend)
    assert served == ["next"]


def test_a_device_copy_is_never_stale():
    case = Case("PoissonLogGLM", rows=500)
    distribution = case.distribution("opencl")
    for _ in range(2):
        assert distribution.total_log_prob(case.arguments["y"]) == pytest.approx(case.scipy().sum())
        case.arguments["x"][251, 1] += 1
        case.arguments["y"][251] += 1


def elementary(y, eta):
    return 0 * y, {"eta": jnp.where(y == 0, jnp.exp(eta), jnp.where(y == 1, jnp.log(eta), jnp.log1p(eta)))}


class Elementary(dist.GLM):
    formula, support = dist.Formula(elementary), constraints.nonnegative_integer


@on_kernels
def test_exp_and_log_are_accurate_to_a_few_ulp(backend):
    wide, near = np.geomspace(1e-300, 1e308, 4001), np.linspace(-0.99, 3, 4001)
    inputs = [
        np.r_[np.linspace(-707, 709.7, 4001), near, 710, -800],
        np.r_[wide, near + 1, 0, -1],
        np.r_[wide, near, -1],
    ]
    for y, (function, values) in enumerate(zip((np.exp, np.log, np.log1p), inputs, strict=True)):
        found = jax.grad(lambda a, y=y: Elementary(np.zeros((len(a), 0)), a, [], backend=backend).total_log_prob(y))(
            values
        )
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(found, function(values), rtol=7e-16)


@pytest.mark.slow
def test_indexes_past_two_to_the_31(device):
    rows, columns = 2**24 + 1000, 128
    if min(device.max_buffer, device.memory / 2) < 8 * rows * columns:
        pytest.skip("needs a device with a buffer of 17 GB")
    x = np.zeros((rows, columns))
    x[-1], x[5, 0] = np.arange(columns), 7
    gradient = jax.grad(lambda beta: dist.NormalGLM(x, 0.0, beta, 1.0, backend=device).total_log_prob(1.0))(
        np.zeros(columns)
    )
    np.testing.assert_array_equal(gradient, x[-1] + x[5])


@pytest.mark.integration
@pytest.mark.timeout(1500)
@pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")
def test_the_gpu_forms_have_no_races():
    # Unoptimised, every access in the source is checked; Oclgrind also miscomputes the optimised wide ordered kernel.
    options = ["--data-races", "--uniform-writes", "--build-options", "-cl-opt-disable"]
    command = ["env", "PYOPENCL_NO_CACHE=1", "oclgrind", *options, sys.executable, "-m", "tests.ocl.under_oclgrind"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert (result.returncode, result.stderr, result.stdout.count("checked")) == (0, "", 12)
