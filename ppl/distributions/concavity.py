"""The distributions whose log density is concave in some of its arguments, while its scale is held."""

from typing import NamedTuple

import jax
import numpy as np
from numpyro.distributions import Distribution, ExpandedDistribution, Independent, MaskedDistribution

from ppl import distributions as dist
from ppl.data.array import is_traced

_GLM = ("x", "alpha", "beta")


class _Form(NamedTuple):
    predictors: tuple[str, ...]  # it is concave in these together
    scales: tuple[str, ...] = ()
    inverse_link: str | None = None  # a JAX primitive; it is also concave in what this is applied to
    in_value: bool = False  # it is concave in its value, together with `loc`


_LOCATION = _Form(("loc",), ("scale",), in_value=True)
_FAMILIES: dict[object, _Form] = {
    **dict.fromkeys([dist.Normal, dist.Laplace, dist.DoubleExponential, dist.Logistic], _LOCATION),
    **dict.fromkeys([dist.Flat, dist.HalfFlat, dist.Uniform], _Form((), in_value=True)),
    **dict.fromkeys([dist.BernoulliLogits, dist.BinomialLogits, dist.CategoricalLogits], _Form(("logits",))),
    **dict.fromkeys([dist.BernoulliProbs, dist.BinomialProbs], _Form(("probs",), inverse_link="logistic")),
    **dict.fromkeys([dist.BernoulliLogitGLM, dist.BinomialLogitGLM, dist.PoissonLogGLM], _Form(_GLM)),
    **dict.fromkeys([dist.NormalGLM, dist.LogNormalGLM], _Form(_GLM, ("sigma",))),
    **dict.fromkeys([dist.GammaLogGLM, dist.WeibullLogGLM], _Form(_GLM, ("shape_",))),
    dist.DoubleExponentialGLM: _Form(_GLM, ("scale",)),
    dist.NegativeBinomialLogGLM: _Form(_GLM, ("phi",)),
    dist.CategoricalLogitGLM: _Form(_GLM),
    dist.OrderedLogisticGLM: _Form((*_GLM, "cuts")),
    dist.MultivariateNormal: _Form(("loc",), ("scale_tril", "covariance_matrix", "precision_matrix"), in_value=True),
    dist.LogNormal: _Form(("loc",), ("scale",)),
    dist.HalfNormal: _Form((), ("scale",), in_value=True),
    dist.Poisson: _Form(("rate",), inverse_link="exp"),
    dist.Exponential: _Form(("rate",), inverse_link="exp", in_value=True),
    dist.Gamma: _Form(("concentration", "rate"), in_value=True),
    dist.Dirichlet: _Form(("concentration",), in_value=True),
    dist.MultinomialProbs: _Form(("probs",)),
    dist.Beta: _Form(("concentration1", "concentration0"), in_value=True),
}
# Each link to a probability is the inverse of a log-concave CDF.
_FAMILIES |= {
    glm.with_link(link): _FAMILIES[glm]
    for glm in (dist.BernoulliLogitGLM, dist.BinomialLogitGLM, dist.OrderedLogisticGLM)
    for link in glm.links
}
_FAMILIES[dist.PoissonLogGLM.with_link("identity")] = _Form(_GLM)
# The tails of a log-concave density are log-concave too.
_TRANSPARENT = (
    ExpandedDistribution,
    Independent,
    MaskedDistribution,
    dist.LeftCensoredDistribution,
    dist.RightCensoredDistribution,
)


class Arguments(NamedTuple):
    """Those that depend on parameters. With `is_concave`, the log density is concave in the `predictors`."""

    predictors: list[jax.Array]
    scales: list[jax.Array]
    inverse_link: str | None
    is_concave: bool


def traced_arguments(distribution: Distribution, value: object) -> Arguments:
    """A value that depends on parameters is a predictor too, and then all arguments but `loc` count as scales."""
    if type(distribution) in _TRANSPARENT and not traced_in({**vars(distribution), "base_dist": None}):
        return traced_arguments(distribution.base_dist, value)
    if type(distribution) is dist.Ordered and not distribution.base.batch_shape:
        return traced_arguments(distribution.base, value)
    own, family = vars(distribution), _FAMILIES.get(type(distribution))  # not a subclass, whose density may differ
    if is_traced(value):
        shapes = [entry for name, entry in own.items() if name.startswith("concentration")]
        is_concave = family and family.in_value and all(not is_traced(a) and (np.asarray(a) >= 1).all() for a in shapes)
        return Arguments(traced_in([value, own.get("loc")]), traced_in({**own, "loc": None}), None, bool(is_concave))
    if family is None:
        return Arguments([], [], None, False)
    if is_traced(beta := own.get("beta")) and family.predictors[:3] == _GLM:
        own = own | {"beta": np.ones(len(beta)) @ beta}  # a row of x @ beta, which has the form of them all
    others = set(distribution.arg_constraints) - {*family.predictors, *family.scales}
    predictors, scales, fixed = (traced_in([own.get(name) for name in names]) for names in (*family[:2], others))
    is_bilinear = is_traced(own.get("x")) and is_traced(own.get("beta"))
    return Arguments(predictors, scales, family.inverse_link, not (fixed or is_bilinear))


def traced_in(tree: object) -> list[jax.Array]:
    """Without flattening data, which would make a sparse matrix dense."""
    if isinstance(tree, Distribution):
        return traced_in(vars(tree))
    if isinstance(tree, dict | list | tuple):
        return [leaf for part in (tree.values() if isinstance(tree, dict) else tree) for leaf in traced_in(part)]
    return [tree] if isinstance(tree, jax.Array) and is_traced(tree) else []
