from dataclasses import replace

import pytest

from ppl.ocl.device import default_device


@pytest.fixture(scope="session")
def device():
    return default_device()


@pytest.fixture(params=["jax", "cpu-form", "gpu-form"])
def backend(request, device):
    """JAX, and both forms of the kernels on whatever device this machine has."""
    if request.param == "cpu-form" and device.is_gpu:
        pytest.skip("the CPU form is not meant for a GPU")
    return "jax" if request.param == "jax" else replace(device, form=request.param[:3])
