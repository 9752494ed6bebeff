"""Run each GPU form on Oclgrind's simulated device, which reports races and stray accesses on stderr."""

import jax
import numpy as np

import ppl
from tests.design import test_against_dense
from tests.distributions.test_families import Case, assert_close

if __name__ == "__main__":
    (device,) = ppl.ocl.devices()
    assert device.platform == "Oclgrind" and device.form == "gpu"
    for family, columns, classes in [
        ("NegativeBinomialLogGLM", 5, 4),
        ("NormalGLM", 40, 4),
        ("WeibullLogGLM", 5, 4),
        ("OrderedLogisticGLM", 3, 4),
        ("CategoricalLogitGLM", 3, 3),
        ("PoissonLogGLM", 140, 4),
        ("OrderedLogisticGLM", 140, 4),
        ("CategoricalLogitGLM", 3, 20),
    ]:
        case = Case(family, 170, columns, classes=classes, vectors=True)
        case.check(device)
        batch = {name: np.stack([value] * 5) for name, value in case.point(*case.real[1:]).items()}
        assert_close(*(jax.jit(jax.vmap(jax.grad(case.total(backend))))(batch) for backend in (device, "jax")))
        print("checked", family)
    for rows, combination in [  # the simulator is slow, so only one has enough rows to split a level's sum
        (test_against_dense.ROWS, ("mixed", "slopes", "both", "negative_binomial")),
        (300, ("sparse", "scalar", "weights", "categorical")),
        (300, ("wide", "remainder", "none", "poisson")),
        (300, ("dense", "crossed", "mask", "late entry")),
    ]:
        test_against_dense.ROWS = rows
        test_against_dense.assert_agrees(combination, device)
        print("checked", combination)
