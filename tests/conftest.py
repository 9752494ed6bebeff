import os
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import replace
from pathlib import Path

import jax
import pytest

from ppl.ocl.device import default_device
from ppl.tracing import cache

ROOT = Path(__file__).parents[1]


def pytest_configure(config):
    """Most of the suite's time is XLA's, and many tests compile the same program. Each worker starts with none."""
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    jax.config.update("jax_compilation_cache_dir", folder.name)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(autouse=True)
def _auto_wants_a_kernel_beside_cuda_too(monkeypatch):
    """So that tests of backend="auto" need no million rows where JAX has a GPU."""
    monkeypatch.setattr("ppl.ocl.selection._LEAST_BESIDE_CUDA", 500_000)


@pytest.fixture(scope="session")
def device():
    return default_device()


@pytest.fixture(params=["jax", "cpu-form", "gpu-form"])
def backend(request, device):
    """JAX, and both forms of the kernels on whatever device this machine has."""
    if request.param == "cpu-form" and device.is_gpu:
        pytest.skip("the CPU form is not meant for a GPU")
    return "jax" if request.param == "jax" else replace(device, form=request.param[:3])


@pytest.fixture
def jax_holds_nothing(monkeypatch):
    """For a test that gives a GPU less memory than JAX has already taken from it."""
    monkeypatch.setattr("ppl.ocl.plan.held_by_jax", lambda _: 0)


@pytest.fixture
def compilations():
    """The names of the functions that XLA compiles during the test, which starts with none of ppl's."""
    names = []
    cache.clear()

    def listen(event, _duration, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.clear_event_listeners()


@pytest.fixture
def python(tmp_path):
    """Run a script in a new process, with changes to the environment."""

    def run(code, *arguments, wait=True, **environment):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(code))
        options = {
            "env": os.environ
            | {"PYTHONPATH": os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])}
            | environment,
            "text": True,
            "cwd": tmp_path,
        }
        command = [sys.executable, script, *map(str, arguments)]
        if not wait:
            return subprocess.Popen(command, stdout=subprocess.PIPE, **options)
        result = subprocess.run(command, capture_output=True, timeout=400, **options)
        assert result.returncode == 0, result.stderr
        return result

    return run
