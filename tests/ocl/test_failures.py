"""What OpenCL and JAX allow to go wrong in a launch."""

from dataclasses import replace
from itertools import product

import jax
import numpy as np
import pyopencl as cl
import pytest
from jax.interpreters import mlir

import ppl
from ppl.ocl import geometry, launch, primitive
from tests.demos import counts, regression
from tests.distributions.test_families import Case, assert_close, on_kernels


@on_kernels
def test_a_kernel_that_dies_does_not_return_the_last_answer(backend, monkeypatch):
    density = ppl.LogDensity(regression(*counts()), backend=backend)
    density.logdensity_and_gradient(np.zeros(3))

    def dying(queue, *_):
        event = cl.UserEvent(queue.context)
        event.set_status(cl.status_code.OUT_OF_RESOURCES)
        return event

    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", dying)
    with pytest.raises(ppl.BackendError, match="terminated"):
        density.logdensity_and_gradient(np.ones(3))


def test_a_kernel_past_the_drivers_limits_is_refused(device, monkeypatch):
    case = Case("PoissonLogGLM", seed=7)
    monkeypatch.setattr(geometry, "choose", lambda *_: geometry.Geometry("gpu", slices=4))
    with pytest.raises(ppl.BackendError, match="128 threads.*local memory.*backend='jax'"):
        case.total(replace(device, form="gpu", local_memory=1000))({})


@pytest.mark.integration
@pytest.mark.parametrize("columns", [32, 128, 140])
def test_the_geometry_stays_within_the_least_local_memory_that_opencl_promises(columns, device):
    least = replace(device, form="gpu", local_memory=32 << 10)
    for (family, classes), size in product([("OrderedLogisticGLM", 30), ("CategoricalLogitGLM", 6)], [1, 2]):
        case = Case(family, columns=columns, classes=classes)
        batch = {name: np.stack([value] * size) for name, value in case.point(*case.real[1:]).items()}
        assert_close(*(jax.vmap(jax.grad(case.total(backend)))(batch) for backend in (least, "jax")))


def test_a_batch_too_long_for_one_grid_is_split():
    case, before = Case("PoissonLogGLM", rows=2, columns=1), ppl.ocl.counters().launches
    batch = {"alpha": np.linspace(-1, 1, 70_000)}
    assert_close(*(jax.vmap(jax.grad(case.total(backend)))(batch) for backend in ("opencl", "jax")))
    assert ppl.ocl.counters().launches - before == 2


@pytest.fixture
def as_on_an_accelerator():
    def lower(rule):
        mlir.register_lowering(primitive.launch_p, mlir.lower_fun(rule), platform="cpu", cacheable=False)

    lower(primitive._through_host)
    yield
    lower(primitive._in_place)


def test_the_callback_for_jax_on_an_accelerator(as_on_an_accelerator, monkeypatch):
    model, points = regression(*counts(seed=21)), np.random.default_rng(0).normal(size=(4, 3))
    ours, reference = (ppl.LogDensity(model, backend=backend) for backend in ("opencl", "jax"))
    assert_close(*(jax.lax.map(density.logdensity_and_gradient, points) for density in (ours, reference)))

    def lose_device(*_):
        raise cl.RuntimeError("OUT_OF_RESOURCES")

    monkeypatch.setattr(launch._Pass, "run", lose_device)
    with pytest.raises(ppl.BackendError, match="OUT_OF_RESOURCES") as caught:
        ours.logdensity_and_gradient(points[0])
    assert isinstance(caught.value.__cause__, cl.RuntimeError)
