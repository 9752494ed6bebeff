from dataclasses import replace

import pyopencl as cl
import pytest

import ppl
from ppl.__main__ import main
from ppl.ocl import device as module
from tests.demos import counts, regression


def test_the_devices_command(device, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["ppl", "devices"])
    assert main() == 0
    out = capsys.readouterr().out
    assert "fp64: yes; self-test: passed" in out and f"Chosen: {device.key}" in out


def test_a_driver_that_is_registered_twice_gives_each_device_once(device, monkeypatch):
    once, platforms = ppl.ocl.devices(), cl.get_platforms()
    monkeypatch.setattr(cl, "get_platforms", lambda: platforms * 2)
    monkeypatch.setattr(module, "_discover", module._discover.__wrapped__)
    assert ppl.ocl.devices() == once


def test_with_no_device(monkeypatch, caplog):
    monkeypatch.setattr(module, "_discover", tuple)
    model = regression(*counts(100_000))
    with pytest.raises(ppl.BackendError, match=r"Looked in .*vendors.*pyopencl\[pocl\]"):
        ppl.LogDensity(model, backend="opencl")
    assert [ppl.LogDensity(model).backend for _ in range(2)] == ["jax", "jax"]
    assert caplog.text.count("using JAX") == 1


def test_a_cpu_that_the_driver_does_not_know(device, monkeypatch):
    def refuse(*_):
        raise cl.RuntimeError("clBuildProgram failed\n\nerror: unknown target CPU 'generic'")

    monkeypatch.setattr("ppl.ocl.runtime._runtimes", {})
    monkeypatch.setattr("ppl.ocl.runtime.Runtime.kernel", refuse)
    with pytest.raises(ppl.BackendError, match="unknown target CPU 'generic'.*conda-forge pocl-cpu"):
        module.default_device()


def test_a_gpu_is_preferred_if_it_is_usable(device, monkeypatch):
    cpu, gpu = replace(device, is_gpu=False, compute_units=999), replace(device, is_gpu=True, name="gpu")
    monkeypatch.setattr(module, "_discover", lambda: (cpu, gpu))
    assert module.default_device() == gpu
    monkeypatch.setattr(module, "_discover", lambda: (cpu, replace(gpu, fp64=False)))
    assert module.default_device() == cpu
    with pytest.raises(ppl.BackendError, match="no fp64"):
        ppl.LogDensity(regression(*counts()), backend=replace(gpu, fp64=False))


def test_pyopencl_ctx_is_honoured_or_refused(device, monkeypatch):
    monkeypatch.setenv("PYOPENCL_CTX", device.key)
    assert module.default_device() == device
    monkeypatch.setenv("PYOPENCL_CTX", "no such platform")
    with pytest.raises(ppl.BackendError, match="PYOPENCL_CTX"):
        ppl.LogDensity(regression(*counts(100_000)))


@pytest.mark.integration
def test_processes_spread_over_equal_gpus(python, tmp_path):
    code = """
        import sys
        from dataclasses import replace
        from ppl.ocl import device
        gpus = tuple(replace(device.default_device(), is_gpu=True, memory=i) for i in range(2))
        device._discover = lambda: gpus
        device._process_slot.cache_clear()
        print(device.default_device().memory, flush=True)
        import time; time.sleep(float(sys.argv[1]))
    """
    with python(code, 120, wait=False, TMPDIR=str(tmp_path)) as first:
        try:
            assert (first.stdout.readline(), python(code, 0, TMPDIR=str(tmp_path)).stdout) == ("0\n", "1\n")
        finally:
            first.kill()


@pytest.mark.integration
def test_import_opens_nothing_builds_are_cached_and_a_fork_is_refused(python, tmp_path):
    code = """
        import os, signal
        import ppl
        from ppl.ocl import device, runtime
        assert not runtime._runtimes and not device._discover.cache_info().misses
        glm = ppl.distributions.PoissonLogGLM([[1.0]], 0.0, [0.0], backend="opencl")
        glm.total_log_prob([0])
        if os.fork() == 0:
            signal.alarm(60)
            try:
                glm.total_log_prob([0])
            except ppl.BackendError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    cache = tmp_path / "cache"
    assert "forked" in python(code, XDG_CACHE_HOME=str(cache), CUDA_CACHE_PATH=str(cache)).stdout
    assert any(path.is_file() and b"glm" in path.read_bytes() for path in cache.rglob("*"))
