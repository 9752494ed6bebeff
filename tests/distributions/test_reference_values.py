"""Every family against densities and gradients computed by mpmath at 600 digits."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from ppl import distributions as dist

FOLDER = Path(__file__).parents[1] / "reference"
CASES = json.loads(Path(os.environ.get("PPL_REFERENCE_VALUES", FOLDER / "reference_values.json")).read_text())


def errors_in_tolerances(case, backend):
    given = {name: np.asarray(value, float) for name, value in (case["args"] | {"y": case["y"]}).items()}

    def total(moving):
        arguments = given | moving
        y = arguments.pop("y")
        *wrapper, family = case["family"].rstrip(")").split("(")
        outer = {name: arguments.pop(name) for name in ("zero_logit", "censored") if name in arguments}
        glm = getattr(dist, family)(**arguments, backend=backend)
        return (getattr(dist, *wrapper)(glm, **outer) if wrapper else glm).total_log_prob(y)

    value, gradient = jax.value_and_grad(total)({name: given[name] for name in case["grad"]})
    errors = {
        k: np.max(np.abs(gradient[k] - np.array(v))) / case["tolerance"]["grad"][k] for k, v in case["grad"].items()
    }
    return errors | {"logp": abs(value - case["logp"]) / case["tolerance"]["logp"]}


def failures(cases, backend):
    assert cases
    found = {case["name"]: errors_in_tolerances(case, backend) for case in cases}
    return {name: errors for name, errors in found.items() if not all(error <= 1 for error in errors.values())}


@pytest.mark.parametrize(
    "backend", ["jax", "cpu-form", pytest.param("gpu-form", marks=pytest.mark.integration)], indirect=True
)
@pytest.mark.parametrize(
    "family",
    [
        pytest.param(family, marks=[pytest.mark.integration] * ("(" in family))  # the wrapped ones compile slowly
        for family in sorted({case["family"] for case in CASES})
    ],
)
def test_value_and_every_gradient(family, backend):
    assert failures([case for case in CASES if case["family"] == family], backend) == {}


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 3])
def test_cases_from_other_seeds(seed, backend, tmp_path):
    out = tmp_path / "cases.json"
    subprocess.run([sys.executable, FOLDER / "reference_values.py", f"--seed={seed}", f"--out={out}"], check=True)
    assert failures(json.loads(out.read_text()), backend) == {}
