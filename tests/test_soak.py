"""The soak's verdict on given readings. tests/test_integration.py runs the soak itself."""

import numpy as np
import pytest

from benchmarks.soak import require_flat

HEALTHY = np.array([47.3, 5.8, 2.7, 4.1, 1.0, 1.2, -1.0, 2.7])  # MB that each model added in a short soak


def judge(steps, device_step=0):
    host = 1e6 * np.cumsum([500, *steps])
    require_flat("models", [(int(size), i * device_step) for i, size in enumerate(host)], device_slack=0)


@pytest.mark.parametrize(
    "steps", [HEALTHY, [*HEALTHY[:-1], 40], [*HEALTHY, *[0.13] * 192]], ids=["short", "one jump", "long"]
)
def test_caches_and_noise_are_no_leak(steps):
    judge(steps)


@pytest.mark.parametrize(
    ("steps", "device_step"),
    [(HEALTHY + 14, 0), ([*HEALTHY, *[1] * 192], 0), (HEALTHY, 8)],
    ids=["14 MB a model, short", "1 MB a model, long", "on the device"],
)
def test_a_leak_fails(steps, device_step):
    with pytest.raises(SystemExit, match="growing"):
        judge(steps, device_step)
