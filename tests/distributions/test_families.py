"""One grid for every family: SciPy for values and draws, and the JAX version for the kernels."""

import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro.infer import util
from scipy import special, stats

import ppl
from ppl import distributions as dist


def classes(probabilities, y):
    return np.log(probabilities[np.arange(len(probabilities)), np.asarray(y, int)])


# name: (its other arguments, the log density in SciPy)
FAMILIES = {
    "NormalGLM": (["sigma"], lambda y, eta, sigma: stats.norm.logpdf(y, eta, sigma)),
    "BernoulliLogitGLM": ([], lambda y, eta: stats.bernoulli.logpmf(y, special.expit(eta))),
    "BinomialLogitGLM": (["trials"], lambda y, eta, trials: stats.binom.logpmf(y, trials, special.expit(eta))),
    "PoissonLogGLM": ([], lambda y, eta: stats.poisson.logpmf(y, np.exp(eta))),
    "NegativeBinomialLogGLM": (["phi"], lambda y, eta, phi: stats.nbinom.logpmf(y, phi, phi / (phi + np.exp(eta)))),
    "StudentTGLM": (["sigma", "df"], lambda y, eta, sigma, df: stats.t.logpdf(y, df, eta, sigma)),
    "DoubleExponentialGLM": (["scale"], lambda y, eta, scale: stats.laplace.logpdf(y, eta, scale)),
    "OrderedLogisticGLM": (
        [],
        lambda y, eta, cuts: classes(np.diff(special.expit(cuts - eta[:, None]), prepend=0, append=1), y),
    ),
    "CategoricalLogitGLM": ([], lambda y, eta: classes(special.softmax(eta, axis=1), y)),
    "GammaLogGLM": (["shape"], lambda y, eta, shape: stats.gamma.logpdf(y, shape, scale=np.exp(eta) / shape)),
    "BetaLogitGLM": (
        ["phi"],
        lambda y, eta, phi: stats.beta.logpdf(y, phi * special.expit(eta), phi * special.expit(-eta)),
    ),
    "WeibullLogGLM": (["shape"], lambda y, eta, shape: stats.weibull_min.logpdf(y, shape, scale=np.exp(eta))),
    "LogNormalGLM": (["sigma"], lambda y, eta, sigma: stats.lognorm.logpdf(y, sigma, scale=np.exp(eta))),
}
POSITIVE = ("GammaLogGLM", "BetaLogitGLM", "WeibullLogGLM", "LogNormalGLM")
REAL = ("NormalGLM", "StudentTGLM", "DoubleExponentialGLM")


class Case:
    def __init__(self, family, rows=37, columns=3, seed=0, classes=4, vectors=False, scalar_y=False):
        generator = np.random.default_rng(seed)
        self.family, wide = family, (classes,) * (family == "CategoricalLogitGLM")

        def shape():
            return (rows,) if vectors and generator.random() < 0.7 else ()

        self.arguments = {
            "x": generator.normal(size=(rows, columns)),
            "beta": generator.normal(size=(columns, *wide)) / np.sqrt(columns + 1),
            "alpha": generator.normal(size=wide or shape()),
        }
        for name in FAMILIES[family][0]:
            self.arguments[name] = (
                generator.integers(3, 9, shape()) if name == "trials" else generator.uniform(1, 3, shape())
            )
        if family == "OrderedLogisticGLM":
            self.arguments["cuts"] = np.linspace(-2, 2, classes - 1)
        top = 2 if family == "BernoulliLogitGLM" else 4 if "Binomial" in family else classes
        size = () if scalar_y else rows
        self.arguments["y"] = generator.normal(size=size) if family in REAL else generator.integers(top, size=size)
        if family in POSITIVE:
            self.arguments["y"] = generator.uniform(0.05, 0.95, size)
        self.real = [name for name, value in self.arguments.items() if np.asarray(value).dtype == float]

    def distribution(self, backend=None, **changes):
        arguments = {name: value for name, value in (self.arguments | changes).items() if name != "y"}
        if self.family == "OrderedLogisticGLM":
            arguments["offset"] = arguments.pop("alpha")
        return getattr(dist, self.family)(**arguments, backend=backend)

    def total(self, backend):
        return lambda changes: self.distribution(backend, **changes).total_log_prob((self.arguments | changes)["y"])

    def point(self, *names):
        return {name: self.arguments[name] for name in names or self.real}

    def scipy(self, y=None):
        rest = dict(self.arguments)
        given, eta = rest.pop("y"), rest.pop("x") @ rest.pop("beta") + rest.pop("alpha")
        return FAMILIES[self.family][1](np.broadcast_to(given if y is None else y, len(eta)), eta, **rest)

    def check(self, backend, *names):
        """The value against SciPy, and the gradient against the JAX version."""
        value, gradient = jax.jit(jax.value_and_grad(self.total(backend)))(self.point(*names))
        assert value == pytest.approx(self.scipy().sum(), rel=1e-11)
        assert_close(gradient, jax.jit(jax.grad(self.total("jax")))(self.point(*names)))


def assert_close(found, expected, tolerance=1e-10):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance), found, expected)


def on_kernels(test):
    return pytest.mark.parametrize("backend", ["cpu-form", "gpu-form"], indirect=True)(test)


def random_case(family, seed):
    generator = np.random.default_rng([seed, list(FAMILIES).index(family)])
    rows, columns = generator.choice([1, 31, 33, 100, 1001]), generator.choice([0, 1, 5, 33, 70, 140])
    case = Case(family, rows, columns, seed, generator.choice([2, 3, 9]), True, generator.random() < 0.2)
    return case, [name for name in case.real if name == "alpha" or generator.random() < 0.6]


@on_kernels
@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=pytest.mark.slow if seed else pytest.mark.integration) for seed in range(6)]
)
@pytest.mark.parametrize("family", FAMILIES)
def test_random_shapes_and_argument_forms(family, seed, backend):
    case, moving = random_case(family, seed)
    case.check(backend, *moving)


@on_kernels
@pytest.mark.parametrize(
    ("family", "columns", "classes"),
    [
        ("PoissonLogGLM", 3000, 4),
        ("OrderedLogisticGLM", 3, 100),
        ("OrderedLogisticGLM", 200, 5),
        ("CategoricalLogitGLM", 7, 100),
    ],
)
@pytest.mark.integration
def test_many_columns_or_classes(family, columns, classes, backend):
    case = Case(family, 150, columns, classes=classes)
    case.check(backend, *case.real[1:])


@pytest.mark.parametrize("family", FAMILIES)
def test_no_rows(family):
    case = Case(family, rows=0)
    for backend in ("jax", "opencl"):
        value, gradient = jax.value_and_grad(case.total(backend))(case.point())
        assert value == 0 and not any(np.any(entries) for entries in gradient.values())


def test_values_that_other_tools_get_wrong(backend):
    none = np.zeros((3, 0))
    poisson_limit = dist.NegativeBinomialLogGLM(none[:1], 4.0, [], 6e16, backend=backend).total_log_prob([39])
    assert poisson_limit == pytest.approx(-5.22991, abs=1e-5)
    assert dist.PoissonLogGLM(none, 0.0, [], backend=backend).total_log_prob([0, 1, 2]) == pytest.approx(
        -3.693147, abs=1e-6
    )

    def ordered(cuts, eta, y):
        return dist.OrderedLogisticGLM(none, [], cuts, offset=eta, backend=backend).total_log_prob(y)

    np.testing.assert_allclose(jax.grad(ordered)(np.array([0.0, 1.0]), 0.0, 0), [1.5, 0])
    assert ordered([0, 1], -20.0, 1) / 3 == pytest.approx(-20.4587, abs=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.integration
def test_forward_mode_and_second_derivatives(family):
    case = Case(family)
    start, unravel = jax.flatten_util.ravel_pytree(case.point(*(n for n in case.real if n not in ("x", "y"))))

    def total(vector):
        return case.total("opencl")(unravel(vector))

    gradient = jax.jit(jax.grad(total))
    differences = [(gradient(start + step) - gradient(start - step)) / 2e-6 for step in 1e-6 * np.eye(len(start))]
    forward, *hessians = jax.jit(
        lambda v: (jax.jacfwd(total)(v), jax.hessian(total)(v), jax.jacrev(jax.grad(total))(v))
    )(start)
    assert_close(forward, gradient(start))
    assert_close(hessians, [np.array(differences)] * 2, 1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_rows_and_draws(family):
    case = Case(family, rows=3, vectors=True)
    distribution, y = case.distribution(), case.arguments["y"]
    assert_close(distribution.log_prob(y), case.scipy())
    draws = np.asarray(distribution.sample(jax.random.key(0), (4000,)))
    if family in REAL + POSITIVE:
        grid = np.linspace(*((-1, 1) if family in REAL else (0.2, 0.8)), 201)
        expected = np.trapezoid(np.exp([case.scipy(value) for value in grid]), grid, axis=0)
        events = (grid[0] < draws) & (draws < grid[-1])
    else:
        expected, events = np.exp(case.scipy(1)), draws == 1
    np.testing.assert_array_less(np.abs(events.mean(axis=0) - expected), 4 * np.sqrt(expected * (1 - expected) / 4000))


def test_draws_of_huge_counts_have_the_right_spread():
    draws = dist.PoissonLogGLM(np.zeros((4000, 0)), np.log(1e12), []).sample(jax.random.key(0))
    for found in (draws, dist.Poisson(1e12).sample(jax.random.key(0), (4000,))):
        assert np.var(np.asarray(found)) / 1e12 == pytest.approx(1, abs=4 * np.sqrt(2 / 4000))


@pytest.mark.parametrize("family", FAMILIES)
def test_inside_a_numpyro_model(family):
    case = Case(family)

    def model():
        beta = numpyro.sample("beta", dist.Flat().expand(case.arguments["beta"].shape))
        with numpyro.plate("rows", 37):
            numpyro.sample("y", case.distribution(beta=beta), obs=case.arguments["y"])

    assert jax.jit(lambda at: util.log_density(model, (), {}, at)[0])(case.point("beta")) == pytest.approx(
        case.scipy().sum()
    )
    assert jax.jit(lambda d: d.total_log_prob(case.arguments["y"]))(case.distribution()) == pytest.approx(
        case.scipy().sum()
    )


@pytest.mark.parametrize(
    ("family", "name", "value"),
    [
        ("NegativeBinomialLogGLM", "phi", -1.0),
        ("NegativeBinomialLogGLM", "phi", np.inf),
        ("NegativeBinomialLogGLM", "alpha", np.nan),
        ("OrderedLogisticGLM", "cuts", np.array([0.0, 2.0, 1.0])),
        ("OrderedLogisticGLM", "y", np.full(37, 1e9)),
    ],
)
def test_a_stray_parameter_gives_minus_infinity(family, name, value, backend):
    assert jax.jit(Case(family).total(backend))({name: value}) == -np.inf


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("GammaLogGLM", {"shape": -1.0}, "^shape is -1, but must be positive"),
        ("WeibullLogGLM", {"shape": [1, 2]}, r"^shape has shape \(2,\)"),
        ("WeibullLogGLM", {"y": [1, 0, 2]}, "0 at row 1, but must be positive"),
        ("BetaLogitGLM", {"y": [0.5, 0.2, 1]}, "1 at row 2.*not be 0 or 1"),
        ("NormalGLM", {"sigma": 0.0}, "sigma is 0, but must be positive"),
        ("NormalGLM", {"sigma": [1, -2, 1]}, "sigma is -2 at row 1"),
        ("NormalGLM", {"alpha": [1, 2]}, r"alpha has shape \(2,\).*3 rows"),
        ("NormalGLM", {"beta": [1, 2]}, r"beta has shape \(2,\).*3 columns"),
        ("NormalGLM", {"x": np.ones(3)}, r"x has shape \(3,\)"),
        ("BernoulliLogitGLM", {"y": [0, 2, 1]}, "2 at row 1.*0 or 1"),
        ("BinomialLogitGLM", {"y": [0, 2, 5], "trials": [9, 9, 4]}, "5 at row 2.*0 to 4.*exceed trials"),
        ("BinomialLogitGLM", {"trials": 7.5}, "trials is 7.5"),
        ("OrderedLogisticGLM", {"cuts": [0, 2, 1]}, r"cuts is \[0 2 1\].*increasing"),
        ("CategoricalLogitGLM", {"alpha": [0, 1]}, r"alpha has shape \(2,\) and beta \(3, 4\)"),
        ("CategoricalLogitGLM", {"y": [1, 4, 2]}, "4 at row 1.*0 to 3"),
    ],
)
def test_bad_data(family, changes, message):
    with pytest.raises(ppl.DataError, match=message):
        Case(family, rows=3).total("opencl")(changes)


def test_the_elementwise_double_exponential(backend):
    y, loc = np.arange(6.0).reshape(2, 3), np.array([0.0, 2.5, 1.0])
    value, gradient = jax.value_and_grad(lambda m: dist.DoubleExponential(m, 2.0, backend=backend).total_log_prob(y))(
        loc
    )
    assert value == pytest.approx(stats.laplace.logpdf(y, loc, 2).sum())
    np.testing.assert_array_equal(gradient, [0.5, 0, 1])
    assert_close(dist.DoubleExponential(loc, 2.0).log_prob(y), stats.laplace.logpdf(y, loc, 2))
    with pytest.raises(ppl.DataError, match=r"\(3, 1\).*\(3,\)"):
        dist.DoubleExponential(jnp.asarray(loc), 2.0).total_log_prob(np.ones((3, 1)))
