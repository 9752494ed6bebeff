"""Textbook log densities with vectors or matrices. A constrained argument is given by its free coordinates."""

from itertools import permutations

import jax.numpy as jnp
import mpmath as mp
import numpy as np
from mpmath import cos, exp, fprod, fsum, inf, log, loggamma, matrix, pi, sin, sqrt

import ppl.distributions as dist
from tests.audit import scalars as s
from tests.audit.laws import law, sigmoid, summed
from tests.audit.special import log_beta

PATH = np.array([[0.0, 1, 0], [1, 0, 1], [0, 1, 0]])
TIMES = np.array([0.0, 0.25, 1.0])


def simplex(v):
    return [*v, 1 - sum(v)]


def softmax(v):
    return [exp(x) / fsum(map(exp, v)) for x in v]


def lower(v):
    size = {3: 2, 6: 3}[len(v)]
    return [[v[i * (i + 1) // 2 + j] if j <= i else 0.0 for j in range(size)] for i in range(size)]


def symmetric(v):
    rows = lower(v)
    return [[rows[max(i, j)][min(i, j)] for j in range(len(rows))] for i in range(len(rows))]


def correlation(v):
    return symmetric([1.0, v[0], 1.0, v[1], v[2], 1.0])


def unit_rows(v):
    return lower([1.0, v[0], (1 - v[0] ** 2) ** 0.5, v[1], v[2], (1 - v[1] ** 2 - v[2] ** 2) ** 0.5])


def on_sphere(v, lib=mp):
    return (
        [lib.cos(v[0]), lib.sin(v[0])]
        if len(v) == 1
        else [lib.cos(v[0]), *(lib.sin(v[0]) * x for x in on_sphere(v[1:], lib))]
    )


def array(shape):
    return lambda v: jnp.array(shape(v))


def square(rows):
    return matrix(rows) * matrix(rows).T


def quadratic(y, loc, covariance):
    return ((gap := matrix(y) - matrix(loc)).T * mp.lu_solve(covariance, gap))[0]


def normal(y, loc, covariance):
    return -(quadratic(y, loc, covariance) + log(mp.det(covariance)) + len(y) * log(2 * pi)) / 2


def student(y, df, loc, scale):
    size, shape = len(y), square(lower(scale))
    constant = loggamma((df + size) / 2) - loggamma(df / 2) - size * log(df * pi) / 2 - log(mp.det(shape)) / 2
    return constant - (df + size) / 2 * mp.log1p(quadratic(y, loc, shape) / df)


def matrix_normal(y, loc, rows, columns):
    u, v = square(lower(rows)), square(lower(columns))
    return normal(y, loc, matrix([[u[i // 2, j // 2] * v[i % 2, j % 2] for j in range(4)] for i in range(4)]))


def state_space(y, transition, covariance):
    step, noise = matrix([transition[:2], transition[2:]]), matrix(symmetric(covariance))
    return normal(y[:2], [0, 0], noise) + normal(y[2:], step * matrix(y[:2]), noise)


def euler(y, pull, noise):
    steps = zip(y, y[1:], np.diff(TIMES).tolist(), strict=False)
    return s.Normal.density(y[0], 0, 1) + fsum(
        s.Normal.density(b, a - pull * a * t, noise * sqrt(t)) for a, b, t in steps
    )


def log_multigamma(a, size):
    return size * (size - 1) * log(pi) / 4 + fsum(loggamma(a - j / 2) for j in map(mp.mpf, range(size)))


def wishart(x, df, scale):
    trace = fsum((scale**-1 * x)[i, i] for i in range(x.rows))
    constant = df * (x.rows * log(2) + log(mp.det(scale))) / 2 + log_multigamma(df / 2, x.rows)
    return ((df - x.rows - 1) * log(mp.det(x)) - trace) / 2 - constant


def inverse_wishart(x, df, scale):
    return wishart(x**-1, df, scale**-1) - (x.rows + 1) * log(mp.det(x))


def wisharts(name, density):
    def make(name):
        return lambda df, scale: getattr(dist, name)(df, scale_matrix=jnp.array(symmetric(scale)))

    def of_matrix(y, df, scale):
        return density(matrix(symmetric(y)), df, matrix(symmetric(scale)))

    def of_factor(y, df, scale):
        jacobian = log(8 * y[0] ** 3 * y[2] ** 2 * y[5])
        return density(square(lower(y)), df, matrix(symmetric(scale))) + jacobian

    forms = [(name, of_matrix, symmetric), (f"{name}Cholesky", of_factor, lower)]
    return [law(n, "~y concentration ~scale_matrix", f, make=make(n), lift=array(shape)) for n, f, shape in forms]


def lkj(r, eta):
    """Equation 16 of Lewandowski, Kurowicka and Joe (2009), in three dimensions."""
    constant = fsum(k * ((2 * eta - 2 + k) * log(2) + log_beta(*[eta + mp.mpf(k - 1) / 2] * 2)) for k in (1, 2))
    return (eta - 1) * log(mp.det(r)) - constant


def dirichlet(y, a):
    return loggamma(fsum(a)) + fsum(s.xlogy(c - 1, x) - loggamma(c) for x, c in zip(simplex(y), a, strict=True))


def multinomial(y, n, p):
    return loggamma(n + 1) + fsum(s.xlogy(k, q) - loggamma(k + 1) for k, q in zip(y, p, strict=True))


def dirichlet_multinomial(y, n, a):
    terms = fsum(loggamma(k + c) - loggamma(c) - loggamma(k + 1) for k, c in zip(y, a, strict=True))
    return loggamma(n + 1) + loggamma(fsum(a)) - loggamma(n + fsum(a)) + terms


def ordered_logistic(y, eta, cuts):
    low, high = [-inf, *cuts, inf][int(y) : int(y) + 2]
    return log(sigmoid(high - eta) * sigmoid(eta - low) * -mp.expm1(low - high))


def quantile(below, above):
    """The normal quantile with these tails."""
    target = log(min(below, above))
    z = mp.findroot(lambda z: log(mp.ncdf(z)) - target, 1 - sqrt(-2 * target), solver="newton")
    return z if below < above else -z


def copula(marginal):
    def density(y, r, *p):
        z = [quantile(*marginal.tails(x, *p)) for x in y]
        alone = fsum(marginal.density(x, *p) - s.Normal.density(q, 0, 1) for x, q in zip(y, z, strict=True))
        return normal(z, [0, 0], matrix(symmetric([1, r, 1]))) + alone

    return density


def projected_normal(y, mean):
    """The normal density integrated along the ray."""
    t = mp.fdot(on_sphere(y), mean)
    ray = mp.npdf(t) + t * mp.ncdf(t) if len(y) == 1 else t * mp.npdf(t) + (1 + t**2) * mp.ncdf(t)
    return log(ray) - (mp.fdot(mean, mean) - t**2 + len(y) * log(2 * pi)) / 2


def sine_von_mises(y, a, b, k1, k2, rho):
    """The normaliser integrates one angle exactly, and the other by the trapezoid rule, as it is periodic."""
    nodes = [pi * (j + 0.5) / 40 for j in range(40)]
    total = fsum(exp(k1 * cos(t)) * mp.besseli(0, mp.hypot(k2, rho * sin(t))) for t in nodes) * pi**2 / 10
    return k1 * cos(y[0] - a) + k2 * cos(y[1] - b) + rho * sin(y[0] - a) * sin(y[1] - b) - log(total)


def ordered(y, locs, scale):
    terms = (fprod(mp.npdf(x, loc, scale) for x, loc in zip(p, locs, strict=True)) for p in permutations(y))
    return log(fsum(terms)) if y == sorted(y) else -inf


def multivariate_normal(keyword, shape, covariance):
    return law(
        f"MultivariateNormal {keyword}",
        f"~y ~loc ~{keyword}",
        lambda y, loc, v: normal(y, loc, covariance(shape(v))),
        make=lambda loc, v: dist.MultivariateNormal(loc, **{keyword: jnp.array(shape(v))}),
    )


def three(*_):
    return 0, 2


# fmt: off
CategoricalProbs = summed(law(
    "CategoricalProbs", "#y probs", lambda y, p: log(simplex(p)[int(y)]), support=three,
    make=lambda p: dist.CategoricalProbs(jnp.array(simplex(p)))))
CategoricalLogits = summed(law("CategoricalLogits", "#y ~logits", lambda y, x: log(softmax(x)[int(y)]), support=three))
OrderedLogistic = summed(law("OrderedLogistic", "#y ~predictor ~cutpoints", ordered_logistic, support=three))
MultinomialProbs = law(
    "MultinomialProbs", "#y #total_count probs", lambda y, n, p: multinomial(y, n, simplex(p)),
    make=lambda n, p: dist.MultinomialProbs(jnp.array(simplex(p)), n))
MultinomialLogits = law("MultinomialLogits", "#y #total_count ~logits", lambda y, n, x: multinomial(y, n, softmax(x)))
DirichletMultinomial = law("DirichletMultinomial", "#y #total_count concentration", dirichlet_multinomial)
Dirichlet = law("Dirichlet", "y concentration", dirichlet, lift=array(simplex))

NormalByCovariance = multivariate_normal("covariance_matrix", symmetric, matrix)
NormalByPrecision = multivariate_normal("precision_matrix", symmetric, lambda rows: matrix(rows)**-1)
NormalByFactor = multivariate_normal("scale_tril", lower, square)
MultivariateStudentT = law(
    "MultivariateStudentT", "~y df ~loc ~scale_tril", student,
    make=lambda df, loc, v: dist.MultivariateStudentT(df, loc, jnp.array(lower(v))))
LowRankMultivariateNormal = law(
    "LowRankMultivariateNormal", "~y ~loc ~cov_factor cov_diag",
    lambda y, loc, w, d: normal(y, loc, square(w) + mp.diag(d)),
    make=lambda loc, w, d: dist.LowRankMultivariateNormal(loc, w[:, None], d))
MatrixNormal = law(
    "MatrixNormal", "~y ~loc ~row ~column", matrix_normal, lift=lambda y: y.reshape(2, 2),
    make=lambda loc, u, v: dist.MatrixNormal(loc.reshape(2, 2), jnp.array(lower(u)), jnp.array(lower(v))))
CAR = law(
    "CAR", "~y ~loc ~correlation precision", make=lambda *p: dist.CAR(*p, PATH),
    density=lambda y, loc, r, t: normal(y, loc, (t * (mp.diag([1, 2, 1]) - r * matrix(PATH.tolist())))**-1))
CirculantNormal = law(
    "CirculantNormal", "~y ~loc ~row", make=lambda loc, c: dist.CirculantNormal(loc, c[np.array([0, 1, 2, 1])]),
    density=lambda y, loc, c: normal(y, loc, matrix([[[*c, c[1]][i - j] for j in range(4)] for i in range(4)])))
GaussianRandomWalk = law(
    "GaussianRandomWalk", "~y scale", make=lambda scale: dist.GaussianRandomWalk(scale, 3),
    density=lambda y, scale: fsum(s.Normal.density(b, a, scale) for a, b in zip([0, *y], y, strict=False)))
GaussianStateSpace = law(
    "GaussianStateSpace", "~y ~transition ~covariance", state_space, lift=lambda y: y.reshape(2, 2),
    make=lambda a, v: dist.GaussianStateSpace(2, a.reshape(2, 2), jnp.array(symmetric(v))))
EulerMaruyama = law(
    "EulerMaruyama", "~y ~pull noise", euler,
    make=lambda pull, noise: dist.EulerMaruyama(jnp.array(TIMES), lambda x, _: (-pull * x, noise), dist.Normal()))
ZeroSumNormal = law(
    "ZeroSumNormal", "~y scale", make=lambda scale: dist.ZeroSumNormal(scale, (3,)),
    density=lambda y, scale: -(mp.fdot(y, y) + fsum(y)**2) / (2 * scale**2) - log(2 * pi * scale**2),
    lift=lambda y: jnp.append(y, -y.sum()))

Wishart, WishartCholesky = wisharts("Wishart", wishart)
InverseWishart, InverseWishartCholesky = wisharts("InverseWishart", inverse_wishart)
LKJ = law(
    "LKJ", "~y concentration", lambda y, eta: lkj(matrix(correlation(y)), eta),
    make=lambda eta: dist.LKJ(3, eta), lift=array(correlation))
LKJCholesky = law(
    "LKJCholesky", "~y concentration", lambda y, eta: lkj(square(unit_rows(y)), eta) + log(1 - y[0]**2) / 2,
    make=lambda eta: dist.LKJCholesky(3, eta), lift=array(unit_rows))

GaussianCopula = law(
    "GaussianCopula", "~y ~correlation ~loc scale", copula(s.Logistic),
    make=lambda r, *p: dist.GaussianCopula(dist.Logistic(*p), jnp.array(symmetric([1, r, 1]))))
GaussianCopulaBeta = law(
    "GaussianCopulaBeta", "y ~correlation concentration1 concentration0", copula(s.Beta),
    make=lambda r, a, b: dist.GaussianCopulaBeta(jnp.full(2, a), jnp.full(2, b), jnp.array(symmetric([1, r, 1]))))
ProjectedNormal2, ProjectedNormal3 = (
    law(f"ProjectedNormal {n}", "~y ~concentration", projected_normal, lift=lambda y: jnp.array(on_sphere(y, jnp)))
    for n in (2, 3))
SineBivariateVonMises = law(
    "SineBivariateVonMises", "~y ~phi_loc ~psi_loc phi_concentration psi_concentration ~correlation", sine_von_mises)
SineSkewed = law(
    "SineSkewed", "~y ~loc concentration ~skewness",
    lambda y, loc, k, skew: s.VonMises.density(y[0], loc, k) + log(1 + skew * sin(y[0] - loc)),
    make=lambda loc, k, skew: dist.SineSkewed(dist.VonMises(loc[None], k[None]).to_event(1), skew[None]))
Ordered = law(
    "Ordered", "~y ~loc scale", lambda y, loc, scale: ordered(y, [loc] * 3, scale),
    make=lambda *p: dist.Ordered(dist.Normal(*p), 3))
OrderedUnlike = law("Ordered unlike", "~y ~loc scale", ordered, make=lambda *p: dist.Ordered(dist.Normal(*p), 3))
Delta = law("Delta", "#y #v ~log_density", lambda y, v, weight: weight if y == v else -inf)
# fmt: on
