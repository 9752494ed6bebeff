"""Rows over two real devices: the halves of a CPU, or a GPU beside one."""

from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest

import ppl
from ppl.ocl.runtime import runtime
from tests.demos import ADTYPES, counts, regression
from tests.design.test_against_dense import WRAPPED, assert_agrees, covering


@pytest.fixture(scope="module")
def handles():
    whole = [runtime(device.key).context.devices[0] for device in ppl.ocl.devices() if not device.self_test()]
    if len(whole) > 1:
        return whole[:2]
    if whole[0].partition_max_sub_devices < 2:
        pytest.skip("this machine has one device, which cannot be divided")
    return whole[0].create_sub_devices([cl.device_partition_property.EQUALLY, whole[0].max_compute_units // 2])[:2]


@pytest.fixture(scope="module")
def pair(handles):
    return list(map(ppl.ocl.device.from_pyopencl, handles))


COMBINATIONS = [
    ("mixed", "crossed", "weights", "negative_binomial"),
    ("sparse", "remainder", "mask", "normal, a scale per row"),
    *(pytest.param(row, marks=pytest.mark.slow) for row in covering(1) + covering(1, WRAPPED)),
]


@pytest.mark.parametrize("form", ["cpu", pytest.param("gpu", marks=pytest.mark.integration)])
@pytest.mark.parametrize("combination", COMBINATIONS, ids="; ".join)
def test_two_devices_give_the_plain_sum(combination, form, pair):
    target = assert_agrees(combination, [pair[0], pair[1] if form == "cpu" else replace(pair[1], form="gpu")])
    assert len(target.layout.scope.devices) == 2


@pytest.mark.parametrize("adtype", ADTYPES, ids=repr)
def test_each_launches_once_and_they_agree_with_one(adtype, handles, device):
    model, x = regression(*counts(1001)), np.array([0.3, 0.1, -0.2])
    one, two = (ppl.LogDensity(model, backend=backend, adtype=adtype) for backend in (device, handles))
    launches, found = [], []
    for density in (one, two):
        before = ppl.ocl.counters().launches
        with ppl.ADTypeCheck(adtype):
            found.append(np.append(*density.logdensity_and_gradient(x)))
        launches.append(ppl.ocl.counters().launches - before)
    np.testing.assert_allclose(*found, rtol=1e-6 if isinstance(adtype, ppl.AutoFiniteDiff) else 1e-12)
    assert launches[1] == 2 * launches[0] > 0


@pytest.mark.integration
def test_rows_that_fit_on_neither_device_fit_on_both(pair, jax_holds_nothing):
    model, small = regression(*counts(4000, 10)), [replace(device, memory=250_000) for device in pair]
    with pytest.raises(ppl.BackendError, match="a list of devices"):
        ppl.LogDensity(model, backend=small[0])
    found, expected = (ppl.maximum_likelihood(model, backend=backend) for backend in (small, "jax"))
    np.testing.assert_allclose(found.params["beta"], expected.params["beta"], atol=1e-8)


def test_an_x_that_depends_on_parameters_and_fewer_rows_than_devices(pair):
    @ppl.model
    def scaled(x, y):
        beta = ppl.assume("beta", ppl.distributions.Normal(0, 1), shape=2)
        ppl.observe("y", ppl.distributions.PoissonLogGLM(x * beta[0], 0.0, beta), y)

    for rows in (1, 3, 100):
        found, expected = (
            np.append(*ppl.LogDensity(scaled(*counts(rows)), backend=backend).logdensity_and_gradient(np.r_[0.5, 0.2]))
            for backend in (pair, "jax")
        )
        np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_lists_that_are_refused(pair):
    model = regression(*counts())
    for backend, message in [([], "a list of those"), ([pair[0], "jax"], "a list of those"), (pair[:1] * 2, "twice")]:
        with pytest.raises(ppl.BackendError, match=message):
            ppl.LogDensity(model, backend=backend)
    with pytest.raises(ppl.BackendError, match="no fp64"):
        ppl.LogDensity(model, backend=[pair[0], replace(pair[1], fp64=False)])
