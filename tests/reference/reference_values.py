"""Write high-precision reference log densities and gradients as JSON.

Densities are the textbook definitions evaluated with mpmath. Gradients are central
differences at that precision, so no hand-derived formula enters the reference.
Ordinary cases use full-width floats; extreme cases put x, alpha and beta on a binary
grid, which makes the linear predictor exact in float64 in any order of summation.

A tolerance is RELATIVE times the sum of absolute per-row contributions (for an array,
that of its largest entry) plus FLOOR. Samplers move sigma, scale, phi, df and shape on the log
scale, so where these exceed 1 the floor of the gradients that shrink with them is
divided by them; otherwise an answer of zero would pass.
"""

import argparse
import json
import math
import random
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from mpmath import mp, mpf

RELATIVE = 1e-9
FLOOR = 1e-12
DIGITS = 600  # leaves a differencing error near 1e-400, below the smallest float64
ROWS = 8
PREDICTORS = (30, -30, 700, -700, 800, -800)

Values = dict[str, Any]  # "y" and the arguments, as numbers or nested lists
Row = dict[str, list[mpf]]  # the entries of each of those that one row depends on
Density = Callable[[Row], mpf]
Cases = Iterator[tuple[str, Values]]


def log_gamma(z: mpf) -> mpf:
    return _log_gamma(z, mp.prec)


@cache
def _log_gamma(z: mpf, _precision: int) -> mpf:
    return mp.loggamma(z)


def sigmoid(z: mpf) -> mpf:
    return 1 / (1 + mp.exp(-z))


def predictor(r: Row) -> mpf:
    return mp.fsum(r.get("alpha", [])) + mp.fdot(r["x"], r["beta"])


def normal(r: Row) -> mpf:
    z = (r["y"][0] - predictor(r)) / r["sigma"][0]
    return -z * z / 2 - mp.log(r["sigma"][0] * mp.sqrt(2 * mp.pi))


def binomial(r: Row) -> mpf:
    y, n, eta = r["y"][0], r.get("trials", [mpf(1)])[0], predictor(r)
    ways = log_gamma(n + 1) - log_gamma(y + 1) - log_gamma(n - y + 1)
    return ways + y * mp.log(sigmoid(eta)) + (n - y) * mp.log(sigmoid(-eta))


def poisson(r: Row) -> mpf:
    y, eta = r["y"][0], predictor(r)
    return y * eta - mp.exp(eta) - log_gamma(y + 1)


def negative_binomial(r: Row) -> mpf:
    y, phi, mu = r["y"][0], r["phi"][0], mp.exp(predictor(r))
    ways = log_gamma(y + phi) - log_gamma(phi) - log_gamma(y + 1)
    return ways + y * mp.log(mu / (mu + phi)) + phi * mp.log(phi / (mu + phi))


def ordered(r: Row) -> mpf:
    y, eta, edges = int(r["y"][0]), predictor(r), [-mp.inf, *r["cuts"], mp.inf]
    low, high = edges[y] - eta, edges[y + 1] - eta
    if low > 0:  # by symmetry, subtract two small numbers instead of two near 1
        low, high = -high, -low
    return mp.log(sigmoid(high) - sigmoid(low))


def categorical(r: Row) -> mpf:
    size = len(r["alpha"])
    eta = [a + mp.fdot(r["x"], r["beta"][k::size]) for k, a in enumerate(r["alpha"])]
    return eta[int(r["y"][0])] - mp.log(mp.fsum(mp.exp(e) for e in eta))


def laplace(r: Row) -> mpf:
    return -abs(r["y"][0] - r["loc"][0]) / r["scale"][0] - mp.log(2 * r["scale"][0])


def laplace_glm(r: Row) -> mpf:
    return laplace(r | {"loc": [predictor(r)]})


def student_t(r: Row) -> mpf:
    df, sigma = r["df"][0], r["sigma"][0]
    z = (r["y"][0] - predictor(r)) / sigma
    normaliser = log_gamma((df + 1) / 2) - log_gamma(df / 2) - mp.log(sigma * mp.sqrt(df * mp.pi))
    return normaliser - (df + 1) / 2 * mp.log(1 + z * z / df)


def gamma(r: Row) -> mpf:
    y, shape = r["y"][0], r["shape"][0]
    rate = shape / mp.exp(predictor(r))
    return shape * mp.log(rate) + (shape - 1) * mp.log(y) - rate * y - log_gamma(shape)


def beta(r: Row) -> mpf:
    y, a, b = r["y"][0], r["phi"][0] * sigmoid(predictor(r)), r["phi"][0] * sigmoid(-predictor(r))
    return (a - 1) * mp.log(y) + (b - 1) * mp.log(1 - y) - log_gamma(a) - log_gamma(b) + log_gamma(a + b)


def weibull(r: Row) -> mpf:
    y, shape, scale = r["y"][0], r["shape"][0], mp.exp(predictor(r))
    return mp.log(shape / scale * (y / scale) ** (shape - 1)) - (y / scale) ** shape


def logged(r: Row) -> Row:
    return r | {"y": [mp.log(r["y"][0])]}


def lognormal(r: Row) -> mpf:
    return normal(logged(r)) - mp.log(r["y"][0])


def normal_survival(r: Row) -> mpf:
    z = (predictor(r) - r["y"][0]) / r["sigma"][0]
    return mp.log(mp.ncdf(z)) if z < 0 else mp.log1p(-mp.ncdf(-z))


def weibull_survival(r: Row) -> mpf:
    return -((r["y"][0] / mp.exp(predictor(r))) ** r["shape"][0])


def right_censored(density: Density, survival: Density) -> Density:
    return lambda r: survival(r) if r["censored"][0] else density(r)


def left_censored(density: Density, survival: Density) -> Density:
    return right_censored(density, lambda r: mp.log(-mp.expm1(survival(r))))


def zero_inflated(counts: Density) -> Density:
    def density(r: Row) -> mpf:
        z = r["zero_logit"][0]
        return (
            mp.log(sigmoid(z) + sigmoid(-z) * mp.exp(counts(r))) if r["y"][0] == 0 else mp.log(sigmoid(-z)) + counts(r)
        )

    return density


def hurdle(counts: Density) -> Density:
    def density(r: Row) -> mpf:
        if r["y"][0] == 0:
            return mp.log(sigmoid(r["zero_logit"][0]))
        with mp.extradps(400):  # the chance of a positive count may be 1e-350
            return mp.log(sigmoid(-r["zero_logit"][0]) / -mp.expm1(counts(r | {"y": [mpf(0)]}))) + counts(r)

    return density


def flatten(value: Any) -> list[Any]:
    return [e for v in value for e in flatten(v)] if isinstance(value, list) else [value]


def shaped_like(value: Any, flat: Iterator[mpf]) -> Any:
    if isinstance(value, list):
        return [shaped_like(v, flat) for v in value]
    return float(next(flat)) + 0.0  # adding zero turns -0.0 into 0.0


def evaluate(density: Density, values: Values) -> Values:
    """Return the total log density, its gradient and the tolerances of both."""
    flat = {name: [mpf(e) for e in flatten(v)] for name, v in values.items()}
    rows = len(values["y"])
    shared = {"beta", "cuts", "alpha"} if density is categorical else {"beta", "cuts"}
    discrete = {"trials", "censored"} | ({"y"} if isinstance(values["y"][0], int) else set())
    terms: dict[str, list[list[mpf]]] = {k: [[] for _ in v] for k, v in flat.items() if k not in discrete}
    step = mp.ldexp(1, -mp.prec // 3)
    logps = []
    for i in range(rows):
        used = {k: range(len(v)) for k, v in flat.items()}
        for name in values.keys() - shared:
            if isinstance(values[name], list):
                width = len(flat[name]) // rows
                used[name] = range(i * width, (i + 1) * width)
        row = {k: [flat[k][j] for j in used[k]] for k in flat}
        logps.append(density(row))
        for name, entries in terms.items():
            for j, centre in enumerate(row[name]):
                head, tail = row[name][:j], row[name][j + 1 :]
                up, down = (density(row | {name: [*head, centre + h, *tail]}) for h in (step, -step))
                entries[used[name][j]].append((up - down) / (2 * step))

    def tolerance(entries: list[list[mpf]], unit: mpf = 1) -> float:
        scale = max(mp.fsum(e, absolute=True) for e in entries)
        return float(f"{float(RELATIVE * scale + FLOOR / max(mpf(1), unit)):.3g}")

    width_unit = min(flat.get("sigma", flat.get("scale", [1])))
    return {
        "logp": float(mp.fsum(logps)) + 0.0,
        "grad": {k: shaped_like(values[k], map(mp.fsum, t)) for k, t in terms.items()},
        "tolerance": {
            "logp": tolerance([logps]),
            "grad": {
                k: tolerance(t, min(flat[k]) if k in ("phi", "df", "shape") else width_unit) for k, t in terms.items()
            },
        },
    }


def snap(value: float, bits: int) -> float:
    return math.ldexp(round(math.ldexp(value, bits)), -bits)


class Draw(random.Random):
    """Random inputs, and the cases of each family built from them."""

    def noise(self, size: int = ROWS) -> list[float]:
        return [self.uniform(-2, 2) for _ in range(size)]

    def positive(self, size: float, vector: bool = False) -> Any:
        return [self.positive(size) for _ in range(ROWS)] if vector else size * self.uniform(1, 2)

    def counts(self, top: int, rows: int = ROWS) -> list[int]:
        """Counts in 0..top, both ends included when there are enough rows."""
        return self.sample([0, top] + [self.randint(0, top) for _ in range(rows - 2)], rows)

    def plain(self, vector: bool = False, rows: int = ROWS, columns: int = 3) -> Values:
        alpha = self.noise(rows) if vector else self.uniform(-2, 2)
        x = [self.noise(columns) for _ in range(rows)]
        return {"x": x, "alpha": alpha, "beta": [b / 2 for b in self.noise(columns)]}

    def exact(self, centre: float, vector: bool = False) -> Values:
        """A design whose linear predictor is exact and within 0.65 of the centre."""
        alpha = [snap(centre + e / 40, 20) for e in self.noise()]
        x = [[snap(e / 2, 10) for e in self.noise(3)] for _ in range(ROWS)]
        beta = [snap(e / 10, 10) for e in self.noise(3)]
        return {"x": x, "alpha": alpha if vector else alpha[0], "beta": beta}

    def near(self, design: Values, draw: Callable[[float, float], float]) -> Values:
        """Add y, a function of each row's linear predictor and of some noise."""
        alphas = flatten(design["alpha"]) * ROWS
        etas = [a + float(mp.fdot(x, design["beta"])) for a, x in zip(alphas, design["x"], strict=False)]
        return design | {"y": list(map(draw, etas, self.noise()))}

    def fitted_counts(self, mean: float, phi: float = math.inf, vector: bool = False) -> Values:
        def draw(eta: float, z: float) -> int:
            mu = math.exp(eta)
            return min(max(round(mu + z * math.sqrt(mu + mu * mu / phi)), 0), 2**31 - 1)

        return self.near(self.exact(math.log(mean), vector), draw)

    def normal(self) -> Cases:
        for a, s in product((False, True), repeat=2):
            yield "ordinary", self.plain(a) | {"y": self.noise(), "sigma": self.positive(0.7, s)}
        yield "ordinary", self.plain(rows=1, columns=1) | {"y": self.noise(1), "sigma": self.positive(1)}
        for i, size in enumerate((1e-100, 1e-8, 1e8, 1e160)):
            yield f"sigma={size:g}", self.exact(0) | {"y": self.noise(), "sigma": self.positive(size, i % 2 == 1)}
        tight = self.near(self.exact(1, True), lambda eta, z: snap(eta + 1e-8 * z, 44))
        yield "sigma=1e-08,fitted", tight | {"sigma": self.positive(1e-8)}
        yield "eta=1e9", self.near(self.exact(1e9), lambda eta, z: eta + z) | {"sigma": self.positive(1)}
        yield "residual=0", self.near(self.exact(1), lambda eta, _: eta) | {"sigma": self.positive(1e-3)}

    def bernoulli(self) -> Cases:
        for a, rows, columns in ((False, 12, 3), (True, ROWS, 2), (False, 1, 1)):
            yield "ordinary", self.plain(a, rows, columns) | {"y": self.counts(1, rows)}
        yield "ordinary", self.plain() | {"beta": [0.0] * 3, "alpha": 0.0, "y": self.counts(1)}
        for i, eta in enumerate(PREDICTORS):
            yield f"eta={eta}", self.exact(eta, i % 3 == 0) | {"y": self.counts(1)}
        for eta in (21, -21, 800):
            yield f"eta={eta},separated", self.exact(eta) | {"y": [int(eta > 0)] * ROWS}

    def binomial(self) -> Cases:
        for a in (False, True):
            trials = [*(self.randint(1, 40) for _ in range(ROWS - 1)), 0]
            yield "ordinary", self.plain(a) | {"trials": trials, "y": [self.randint(0, n) for n in trials]}
        yield "ordinary", self.plain(rows=12) | {"trials": 10, "y": self.counts(10, 12)}
        for i, eta in enumerate(PREDICTORS):
            yield f"eta={eta}", self.exact(eta, i % 3 == 0) | {"trials": [20] * ROWS, "y": self.counts(20)}
        for n, eta in ((10**6, 0), (10**9, 0), (10**9, -18), (10**9, 18)):

            def draw(eta: float, z: float, n: int = n) -> int:
                p = 1 / (1 + math.exp(-eta))
                return min(max(round(n * p + z * math.sqrt(n * p * (1 - p))), 0), n)

            yield f"trials={n:.0e},eta={eta}", self.near(self.exact(eta), draw) | {"trials": [n] * ROWS}
        for eta, y in ((30, 10**9), (-30, 0)):
            yield f"trials=1e+09,eta={eta}", self.exact(eta) | {"trials": [10**9] * ROWS, "y": [y] * ROWS}

    def poisson(self) -> Cases:
        for a, rows, columns in ((False, 12, 3), (True, ROWS, 2), (False, 1, 1)):
            yield "ordinary", self.plain(a, rows, columns) | {"y": self.counts(15, rows)}
        for i, eta in enumerate((30, -30, 700, -700, -800)):
            yield f"eta={eta}", self.exact(eta, i % 3 == 0) | {"y": self.counts(15)}
        yield "eta=-800,y=0", self.exact(-800) | {"y": [0] * ROWS}
        for mean, a in ((1e3, False), (1e6, False), (1e9, False), (1e9, True)):
            yield f"mean={mean:g}", self.fitted_counts(mean, vector=a)
        yield "y=1e+09,misfit", self.exact(0) | {"y": self.counts(10**9)}

    def negative_binomial(self) -> Cases:
        for a, p in product((False, True), repeat=2):
            yield "ordinary", self.plain(a) | {"y": self.counts(25), "phi": self.positive(2, p)}
        yield "ordinary", self.fitted_counts(40, 15) | {"phi": self.positive(15, True)}
        for i, phi in enumerate((1e-8, 1e-3, 1e3, 1e5, 1e8, 1e10, 1e12, 1e15)):
            yield f"phi={phi:g}", self.exact(2) | {"y": self.counts(15), "phi": self.positive(phi, i % 3 == 1)}
        for i, eta in enumerate(PREDICTORS):
            yield f"eta={eta}", self.exact(eta, i % 3 == 0) | {"y": self.counts(15), "phi": self.positive(2)}
        for eta, phi in ((700, 1e-8), (-700, 1e15), (30, 1e15)):
            yield f"eta={eta},phi={phi:g}", self.exact(eta) | {"y": self.counts(15), "phi": self.positive(phi)}
        for eta, phi in ((0, 1e-8), (0, 1e15), (-800, 2)):
            yield f"eta={eta},phi={phi:g},y=0", self.exact(eta) | {"y": [0] * ROWS, "phi": self.positive(phi)}
        for mean, phi in product((1e6, 1e9), (10, 1e8, 1e15)):
            yield f"mean={mean:g},phi={phi:g}", self.fitted_counts(mean, phi) | {"phi": self.positive(phi)}

    def ordered(self) -> Cases:
        def case(eta: float, classes: int, gap: float, y: list[int] | None = None) -> Values:
            design, start = self.exact(eta), self.uniform(-1, 1)
            return {
                "x": [[1.0, *x[1:]] for x in design["x"]],
                "beta": [design["alpha"], *design["beta"][1:]],
                "cuts": [start + gap * (k - classes / 2 + 1 + self.uniform(0, 0.1)) for k in range(classes - 1)],
                "y": y or self.sample([i % classes for i in range(ROWS)], ROWS),
            }

        for k, rows in ((2, ROWS), (3, ROWS), (5, 12), (12, 4)):
            design = {name: v for name, v in self.plain(rows=rows).items() if name != "alpha"}
            yield "ordinary", design | {"cuts": case(0, k, 0.8)["cuts"], "y": self.counts(k - 1, rows)}
        for eta in PREDICTORS:
            yield f"eta={eta}", case(eta, 4, 1)
        for eta, gap in ((0, 1e-5), (0, 1e-10), (30, 1e-10), (-700, 1e-10), (0, 1e3), (800, 1e3)):
            yield f"eta={eta},gap={gap:g}", case(eta, 5, gap)
        for eta, y in ((800, 0), (-800, 3), (-21, 0), (21, 3)):
            yield f"eta={eta},y={y}", case(eta, 4, 1, [y] * ROWS)
        yield "eta=-800,K=2", case(-800, 2, 1)

    def categorical(self) -> Cases:
        for k, rows, columns in ((2, ROWS, 3), (3, 3, 3), (4, 12, 2), (7, 4, 1)):
            beta = [self.noise(k) for _ in range(columns)]
            design = self.plain(False, rows, columns) | {"alpha": self.noise(k), "beta": beta}
            yield "ordinary", design | {"y": self.counts(k - 1, rows)}
        spreads = [(s, 0, -s) for s in (30, 700, 800)]
        for centres in (*spreads, (800,) * 3, (-800,) * 3, (-800, 800), (800, 0, 800), (0, 0, 21)):
            k = len(centres)
            yield (
                "eta=" + "/".join(map(str, centres)),
                {
                    "x": self.exact(0)["x"],
                    "alpha": [snap(c + self.uniform(-1, 1), 20) for c in centres],
                    "beta": [[snap(e / 2, 10) for e in self.noise(k)] for _ in range(3)],
                    "y": [k - 1] * ROWS if centres[-1] == 21 else self.counts(k - 1),
                },
            )

    def laplace(self) -> Cases:
        for m, s in product((False, True), repeat=2):
            loc = self.noise() if m else self.uniform(-2, 2)
            yield "ordinary", {"y": self.noise(), "loc": loc, "scale": self.positive(0.7, s)}
        y = self.noise()
        yield "y=loc", {"y": y, "loc": y[0], "scale": self.positive(1)}
        yield "y=loc", {"y": y, "loc": y[:4] + self.noise(ROWS - 4), "scale": self.positive(1e-8, True)}
        yield "y=loc+ulp", {"y": [math.nextafter(v, 0) for v in y], "loc": y, "scale": self.positive(1)}
        for i, size in enumerate((1e-150, 1e-8, 1e8, 1e160)):
            yield f"scale={size:g}", {"y": self.noise(), "loc": y[1], "scale": self.positive(size, i % 2 == 1)}
        yield "scale=1e-170,fitted", {"y": [1e-170 * v for v in y], "loc": 0.0, "scale": self.positive(1e-170)}

    def laplace_glm(self) -> Cases:
        for a, s in product((False, True), repeat=2):
            yield "ordinary", self.plain(a) | {"y": self.noise(), "scale": self.positive(0.7, s)}
        for i, size in enumerate((1e-150, 1e-8, 1e8, 1e160)):
            yield f"scale={size:g}", self.exact(0) | {"y": self.noise(), "scale": self.positive(size, i % 2 == 1)}
        yield "eta=1e9", self.near(self.exact(1e9), lambda eta, z: eta + z) | {"scale": self.positive(1)}
        yield "residual=0", self.near(self.exact(1), lambda eta, _: eta) | {"scale": self.positive(1e-3)}

    def student_t(self) -> Cases:
        def case(design: Values, sigma: float, df: float, vector: bool = False) -> Values:
            return (
                {"y": self.noise()} | design | {"sigma": self.positive(sigma, vector), "df": self.positive(df, vector)}
            )

        for a, s in product((False, True), repeat=2):
            yield "ordinary", case(self.plain(a), 0.7, 3, s)
        for i, df in enumerate((1e-8, 1e-2, 15, 1e3, 1e8, 1e15)):
            yield f"df={df:g}", case(self.exact(0), 1, df, i % 2 == 1)
        for i, size in enumerate((1e-170, 1e-100, 1e-8, 1e8, 1e160)):
            yield f"sigma={size:g}", case(self.exact(0), size, 3, i % 2 == 1)
        yield "eta=1e9", case(self.near(self.exact(1e9), lambda eta, z: eta + z), 1, 3)
        yield "residual=0", case(self.near(self.exact(1), lambda eta, _: eta), 1e-3, 3)

    def amounts(self, centre: float, spread: float, vector: bool = False) -> Values:
        """Positive outcomes whose logarithms are within 2 spreads of the linear predictor."""
        return self.near(self.exact(centre, vector), lambda eta, z: math.exp(eta + spread * z))

    def with_shape(self) -> Cases:
        for a, s in product((False, True), repeat=2):
            yield "ordinary", self.plain(a) | {"y": self.positive(1, True), "shape": self.positive(1.5, s)}
        for shape, spread in ((1e-8, 100), (1e-2, 20), (1e4, 1e-4)):
            yield f"shape={shape:g}", self.amounts(0, spread) | {"shape": self.positive(shape)}
        for i, eta in enumerate((30, -30, 600, -300)):
            yield f"eta={eta}", self.amounts(eta, 1, i % 2 == 1) | {"shape": self.positive(2)}
        for eta in (800, -100):
            yield f"eta={eta},misfit", self.exact(eta) | {"y": self.positive(1, True), "shape": self.positive(2)}

    def gamma(self) -> Cases:
        yield from self.with_shape()
        yield "shape=1e+10", self.amounts(0, 1e-5) | {"shape": self.positive(1e10)}

    def lognormal(self) -> Cases:
        for a, s in product((False, True), repeat=2):
            yield "ordinary", self.plain(a) | {"y": self.positive(1, True), "sigma": self.positive(0.7, s)}
        for eta, spread, sigma in ((0, 1e-5, 1e-5), (0, 1, 1e-8), (0, 100, 1e8), (600, 1, 1), (-300, 1, 1)):
            yield f"eta={eta},sigma={sigma:g}", self.amounts(eta, spread) | {"sigma": self.positive(sigma)}

    def beta(self) -> Cases:
        def shares(centre: float, spread: float) -> Values:
            return self.near(self.exact(centre), lambda eta, z: 1 / (1 + math.exp(-eta - spread * z)))

        for a, p in product((False, True), repeat=2):
            yield "ordinary", self.plain(a) | {"y": self.positive(0.45, True), "phi": self.positive(6, p)}
        for eta, spread, phi in ((0, 10, 1e-8), (0, 10, 0.1), (0, 1e-5, 1e10), (-30, 1, 1e13), (20, 1, 1e9)):
            yield f"eta={eta},phi={phi:g}", shares(eta, spread) | {"phi": self.positive(phi)}
        for eta in PREDICTORS:
            yield f"eta={eta}", self.exact(eta) | {"y": self.positive(0.45, True), "phi": self.positive(6)}

    def with_zeros(self, cases: Cases) -> Cases:
        """Every third case of a count family, with some zeros."""
        for i, (label, values) in enumerate(list(cases)[::3]):
            logits = [self.uniform(-2, 2), self.noise(len(values["y"])), 40.0, -800.0, 800.0][i % 5]
            yield label, values | {"y": [0, *values["y"][1:]], "zero_logit": logits}
        for eta in (-800, -400, -30, 30):
            design = self.exact(eta) | {name: values[name] for name in ("phi",) if name in values}
            yield f"eta={eta}", design | {"y": [0, 1, 1, 2, 0, 1, 5, 0], "zero_logit": self.uniform(-2, 2)}

    def censored(self, cases: Cases) -> Cases:
        for label, values in cases:
            yield label, values | {"censored": [i % 2 for i in range(1, len(values["y"]) + 1)]}

    def normal_tails(self) -> Cases:
        for a in (False, True):
            yield "ordinary", self.plain(a) | {"y": self.positive(1, True), "sigma": self.positive(0.7, a)}
        for eta in (8, -8, 40, -40, 1e6, -1e6):
            yield f"eta={eta:g}", self.exact(eta) | {"y": self.positive(1, True), "sigma": self.positive(0.7)}


def wrapped() -> dict[str, tuple[Density, Callable[[Draw], Cases]]]:
    """Named as wrapper(family)."""
    families = {}
    for name, counts, cases in (
        ("PoissonLogGLM", poisson, Draw.poisson),
        ("NegativeBinomialLogGLM", negative_binomial, Draw.negative_binomial),
    ):
        for wrapper, change in (("ZeroInflatedGLM", zero_inflated), ("HurdleGLM", hurdle)):
            families[f"{wrapper}({name})"] = (change(counts), lambda draw, cases=cases: draw.with_zeros(cases(draw)))
    for name, density, survival, cases in (
        ("NormalGLM", normal, normal_survival, Draw.normal_tails),
        ("LogNormalGLM", lognormal, lambda r: normal_survival(logged(r)), Draw.normal_tails),
        ("WeibullLogGLM", weibull, weibull_survival, Draw.with_shape),
    ):
        for wrapper, change in (("Right", right_censored), ("Left", left_censored)):
            families[f"{wrapper}CensoredDistribution({name})"] = (
                change(density, survival),
                lambda draw, cases=cases: draw.censored(cases(draw)),
            )
    return families


FAMILIES = {
    "NormalGLM": (normal, Draw.normal),
    "BernoulliLogitGLM": (binomial, Draw.bernoulli),
    "BinomialLogitGLM": (binomial, Draw.binomial),
    "PoissonLogGLM": (poisson, Draw.poisson),
    "NegativeBinomialLogGLM": (negative_binomial, Draw.negative_binomial),
    "OrderedLogisticGLM": (ordered, Draw.ordered),
    "CategoricalLogitGLM": (categorical, Draw.categorical),
    "DoubleExponential": (laplace, Draw.laplace),
    "DoubleExponentialGLM": (laplace_glm, Draw.laplace_glm),
    "StudentTGLM": (student_t, Draw.student_t),
    "GammaLogGLM": (gamma, Draw.gamma),
    "BetaLogitGLM": (beta, Draw.beta),
    "WeibullLogGLM": (weibull, Draw.with_shape),
    "LogNormalGLM": (lognormal, Draw.lognormal),
} | wrapped()


def main() -> None:
    parser = argparse.ArgumentParser(description="Write reference log densities and gradients as JSON.")
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--digits", type=int, default=DIGITS, help="working precision in decimal digits")
    options = parser.parse_args()
    mp.dps = options.digits
    lines = []
    for family, (density, cases) in FAMILIES.items():
        for i, (label, values) in enumerate(cases(Draw(f"{options.seed}/{family}"))):
            case = {
                "name": f"{family}-{i:02d}-{label}",
                "family": family,
                "regime": "ordinary" if label == "ordinary" else "extreme",
                "y": values["y"],
                "args": {name: v for name, v in values.items() if name != "y"},
            }
            lines.append(json.dumps(case | evaluate(density, values), allow_nan=False))
    options.out.write_text("[\n" + ",\n".join(lines) + "\n]\n", encoding="utf-8")


if __name__ == "__main__":
    main()
