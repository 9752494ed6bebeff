"""Compare and time the AD types on a model."""

from collections.abc import Callable, Sequence
from statistics import median
from time import perf_counter

import numpy as np
import pandas as pd
from jax.typing import ArrayLike

from ppl.ad import ADType, AutoFiniteDiff, AutoForward, AutoReverse
from ppl.cluster.target import target_for
from ppl.contexts.adtype_check import ADTypeCheck
from ppl.density.start import finite_start
from ppl.messages.options import require_count
from ppl.modelling.model import Model
from ppl.ocl.selection import Backend


def check_gradient(
    model: Model,
    *,
    adtype: ADType = AutoReverse(),
    backend: Backend = "auto",
    reference: ADType | Callable[[np.ndarray], ArrayLike] | None = None,
    points: int = 3,
    tolerance: float = 1e-5,
    seed: int = 0,
) -> float:
    """Raise `AssertionError` unless the gradient of a model's log density agrees with a reference at random points.

    Args:
        model: any model.
        adtype: the AD type to check.
        backend: where the GLMs run, as in `ppl.sample`.
        reference: another AD type, run in plain JAX, or a function from the unconstrained vector to its gradient. The
            default is finite differences, or reverse mode to check finite differences.
        points: how many points to try.
        tolerance: the largest error allowed in an entry: relative where the entry is large, and otherwise absolute.
        seed: of the points.

    Returns:
        The largest error.
    """
    require_count("points", points)
    target = target_for(model, adtype=adtype, backend=backend)
    target.require_parameters()
    if reference is None:
        reference = (AutoReverse if isinstance(adtype, AutoFiniteDiff) else AutoFiniteDiff)(compile=adtype.compile)
    other = target_for(model, adtype=reference, backend="jax") if isinstance(reference, ADType) else None
    generator, worst = np.random.default_rng(seed), 0.0
    for _ in range(points):
        with ADTypeCheck(adtype):
            x, (_, found) = finite_start(target, target.value_and_gradient, generator, None)
        expected = np.asarray(other.value_and_gradient(x)[1] if other else reference(x))  # type: ignore[operator]
        errors = np.abs(np.asarray(found) - expected) / (1 + np.abs(expected) + 1e-4 * np.abs(expected).max())
        i = int(np.argmax(errors))  # the first NaN, if there is one
        if not errors[i] <= tolerance:
            raise AssertionError(
                f"The gradient in {target.layout.coordinate_labels()[i]} is {found[i]:.10g} under {adtype!r}, "
                f"but {expected[i]:.10g} under {reference!r}, at the unconstrained point {x}."
            )
        worst = max(worst, float(errors[i]))
    return worst


def benchmark_adtypes(
    model: Model,
    adtypes: Sequence[ADType] = (AutoReverse(), AutoForward(), AutoFiniteDiff()),
    *,
    backend: Backend = "auto",
    repeats: int = 20,
) -> pd.DataFrame:
    """Time a model's gradient under each AD type.

    Args:
        model: any model.
        adtypes: those to time.
        backend: where the GLMs run, as in `ppl.sample`.
        repeats: how many gradients to time for each.

    Returns:
        A frame of the seconds to set up, and the median seconds of a gradient called from Python, fastest first.
    """
    require_count("repeats", repeats)
    rows = {}
    for adtype in adtypes:
        start = perf_counter()
        target = target_for(model, adtype=adtype, backend=backend)
        target.require_parameters()
        x, _ = finite_start(target, target.value_and_gradient, np.random.default_rng(0), None)
        setup, times = perf_counter() - start, []
        for _ in range(repeats):
            start = perf_counter()
            np.asarray(target.value_and_gradient(x)[1])
            times.append(perf_counter() - start)
        rows[repr(adtype)] = {"setup_seconds": setup, "gradient_seconds": median(times), "backend": target.backend}
    return pd.DataFrame.from_dict(rows, orient="index").sort_values("gradient_seconds")
