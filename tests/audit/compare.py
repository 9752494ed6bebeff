"""Compare a law's log density and gradient with its formulas."""

import math

import jax
import mpmath as mp
import numpy as np
import pytest

import ppl.distributions as dist
from ppl.tracing.constants import inside_model

STEP = 1e-30


def row(law, points, marks=()):
    """A test's parameters, skipped where this NumPyro lacks the distribution."""
    missing = [name for name in law.names if not hasattr(dist, name)]
    skip = [pytest.mark.skip(reason=f"NumPyro has no {missing[0]}")] if missing else []
    return pytest.param(law, points, id=law.label, marks=[*marks, *skip])


def precise(point):
    return [[mp.mpf(x) for x in entry] if np.ndim(entry) else mp.mpf(entry) for entry in point]


def columns(arguments, points):
    """One array for each argument; integers as such, unless one is an infinite bound."""
    arrays = [np.array(column, float) for column in zip(*points, strict=True)]
    pairs = zip(arguments, arrays, strict=True)
    return [a.astype(np.int64) if name.startswith("#") and np.isfinite(a).all() else a for name, a in pairs]


def digits(point, value=1):
    """Enough to take differences with STEP, whatever cancels."""
    sizes = [abs(math.log10(abs(x))) for x in np.hstack(point).astype(float) if x and math.isfinite(x)]
    return 80 + 20 * int((max(sizes, default=0) + math.log10(max(abs(value), 1))) // 20)


def exact(law, point):
    with mp.workdps(digits(point)):
        return float(law.density(*precise(point)))


def derivative(law, point, value, position, index, floor):
    """By differences: one-sided at an edge, and None at a kink or where it is not finite."""
    x = float(np.asarray(point[position])[index])
    if not math.isfinite(x):
        return None

    def slope(step):
        moved = precise(point)
        holder, key = (moved[position], index[0]) if index else (moved, position)
        holder[key] += step
        try:
            found = (law.density(*moved) - value) / step
        except (ValueError, ZeroDivisionError):
            return None
        return found if isinstance(found, mp.mpf) and mp.isfinite(found) else None

    step = mp.mpf(STEP) * min(abs(x) or 1, 1)
    sides = {h: found for h in (step, -step) if (found := slope(h)) is not None}
    if not sides:
        return None
    first, second = sides.values() if len(sides) == 2 else (*sides.values(), slope(next(iter(sides)) / 1000))
    agree = second is not None and abs(first - second) <= 1e-9 * abs(first) + floor / 100
    return float(first) if agree and math.isfinite(float(first)) else None


def faults(law, points):
    free = [i for i, name in enumerate(law.arguments) if not name.startswith("#")]

    def log_prob(y, *parameters):
        with inside_model(eager=False):  # outside one, NumPyro's own validation shuts out the edge of an open support
            return law.make(*parameters).log_prob(law.lift(y)).reshape(())

    function = jax.value_and_grad(log_prob, free) if free else lambda *point: (log_prob(*point), ())
    values, gradients = jax.device_get(jax.jit(jax.vmap(function))(*columns(law.arguments, points)))
    for i, point in enumerate(points):
        named = [(name.lstrip("#~"), x) for name, x in zip(law.arguments, point, strict=True)]
        where, expected = ", ".join(f"{name}={x}" for name, x in named), exact(law, point)
        assert expected < math.inf, f"the reference is {expected} at {where}"
        if not np.isclose(values[i], expected, rtol=1e-9, atol=1e-11):
            yield f"{where}: value is {values[i]:.13g}, expected {expected:.13g}"
        elif math.isfinite(expected):
            for position, gradient in zip(free, gradients, strict=True):
                name = law.arguments[position]
                natural = dict(named).get("scale", 1) if name.startswith("~") else 0
                for index, found in np.ndenumerate(gradient[i]):
                    floor = 1e-9 / (max(abs(np.asarray(point[position])[index]), natural) or 1)
                    with mp.workdps(digits(point, expected)):
                        slope = derivative(law, point, law.density(*precise(point)), position, index, floor)
                    if slope is not None and not np.isclose(found, slope, rtol=1e-7, atol=floor):
                        entry = f"{name.lstrip('~')}{list(index) or ''}"
                        yield f"{where}: d/d {entry} is {found:.11g}, expected {slope:.11g}"


def check(law, points):
    if found := list(faults(law, points)):
        pytest.fail("\n".join([f"{law.label}: {len(found)} faults at {len(points)} points", *found]), pytrace=False)
