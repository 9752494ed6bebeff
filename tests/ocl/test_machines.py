"""Machines that lack something which a driver or JAX takes for granted."""

from dataclasses import replace
from types import SimpleNamespace

import jax
import pytest

import ppl
from tests.demos import counts, regression

LARGE_GLM = """
    import ppl
    from tests.demos import counts, regression
    model = regression(*counts(100_000))
"""


@pytest.fixture
def pocl_alone():
    if any(device.platform != "Portable Computing Language" for device in ppl.ocl.devices()):
        pytest.skip("another driver would take over")


@pytest.mark.integration
def test_with_no_linker_auto_uses_jax_and_says_what_to_install(python, tmp_path, pocl_alone):
    code = """
    print(ppl.maximum_likelihood(model).backend, ppl.LogDensity(model).backend)
    try:
        ppl.LogDensity(model, backend="opencl")
    except ppl.BackendError as error:
        print(error)
    """
    result = python(LARGE_GLM + code, PATH=str(tmp_path), XDG_CACHE_HOME=str(tmp_path))
    if result.stdout == "opencl opencl\n":
        pytest.skip("this PoCL brings its own linker")
    assert result.stdout.startswith("jax jax\n") and "apt install gcc" in result.stdout
    assert result.stderr.count("using JAX") == result.stderr.count("apt install gcc") == 1


@pytest.mark.integration
def test_a_cache_folder_that_cannot_be_made(python):
    code = """
    print(ppl.laplace(model, draws=10, backend="opencl").posterior.attrs["backend"])
    """
    assert python(LARGE_GLM + code, XDG_CACHE_HOME="/dev/null/x").stdout == "opencl\n"


@pytest.mark.parametrize(
    ("script", "message"),
    [("import os; os.abort()", "crashed in a trial"), ("import time; time.sleep(60)", "hung for 1 seconds")],
)
def test_a_driver_that_dies_or_hangs_takes_only_its_trial_with_it(script, message, monkeypatch, tmp_path):
    trial = ppl.ocl.trial
    monkeypatch.setattr(trial, "_SCRIPT", script)
    monkeypatch.setattr(trial, "_MOST_SECONDS", 1 if "hung" in message else 60)
    monkeypatch.setattr(trial, "cache_folder", lambda: tmp_path)
    monkeypatch.chdir(tmp_path)  # for any core file
    assert message in trial.crash.__wrapped__()
    assert not list(tmp_path.glob("trial-*"))


def test_jax_without_its_cpu_platform(monkeypatch, caplog):
    def only_cuda(backend=None, listed=jax.devices):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu. Available backends are ['cuda']")
        return listed(backend)

    monkeypatch.setattr(jax, "devices", only_cuda)
    model = regression(*counts(100_000))
    with pytest.raises(ppl.BackendError, match="JAX_PLATFORMS=cuda,cpu"):
        ppl.LogDensity(model, backend="opencl")
    assert ppl.LogDensity(model).backend == "jax" and "JAX_PLATFORMS=cuda,cpu" in caplog.text


def test_memory_that_jax_has_set_aside_is_not_counted_as_free(device, monkeypatch):
    gpu = replace(device, is_gpu=True, memory=10**9)
    twin = SimpleNamespace(device_kind=gpu.name, memory_stats=lambda: {"pool_bytes": 10**9 - 100_000})
    monkeypatch.setattr("ppl.ocl.device.jax", SimpleNamespace(local_devices=lambda: [twin]))
    assert ppl.LogDensity(regression(*counts(500, 10)), backend=gpu).backend == "opencl"
    with pytest.raises(ppl.BackendError, match="JAX holds .* of it.*XLA_PYTHON_CLIENT_PREALLOCATE=false"):
        ppl.LogDensity(regression(*counts(2000, 10)), backend=gpu)
