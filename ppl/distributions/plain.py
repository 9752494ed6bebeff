"""The elementwise distributions that are a GLM family under other names."""

from typing import NamedTuple

import numpy as np

from ppl import distributions as dist
from ppl.contexts.site import Site
from ppl.design.design import WEIGHT
from ppl.distributions.glm.row_sum import RowSum
from ppl.distributions.protocols import unwrapped


class _Plain(NamedTuple):
    family: type[dist.GLM]
    names: dict[str, str]  # of its arguments, by the family's
    inverse_link: str | None = None


_PLAIN = {
    dist.Normal: _Plain(dist.NormalGLM, {"alpha": "loc", "sigma": "scale"}),
    dist.LogNormal: _Plain(dist.LogNormalGLM, {"alpha": "loc", "sigma": "scale"}),
    dist.StudentT: _Plain(dist.StudentTGLM, {"alpha": "loc", "sigma": "scale", "df": "df"}),
    dist.BernoulliLogits: _Plain(dist.BernoulliLogitGLM, {"alpha": "logits"}),
    dist.BernoulliProbs: _Plain(dist.BernoulliLogitGLM, {"alpha": "probs"}, "logistic"),
    dist.BinomialLogits: _Plain(dist.BinomialLogitGLM, {"alpha": "logits", "trials": "total_count"}),
    dist.BinomialProbs: _Plain(dist.BinomialLogitGLM, {"alpha": "probs", "trials": "total_count"}, "logistic"),
    dist.Poisson: _Plain(dist.PoissonLogGLM, {"alpha": "rate"}, "exp"),
    dist.NegativeBinomial2: _Plain(dist.NegativeBinomialLogGLM, {"alpha": "_mean", "phi": "concentration"}, "exp"),
}


def as_row_sum(site: Site) -> RowSum | None:
    distribution = unwrapped(site.distribution)
    plain = _PLAIN.get(type(distribution))  # not a subclass, whose density may differ
    if not plain or site.distribution.event_shape or not np.ndim(site.value):
        return None
    arguments = {ours: getattr(distribution, theirs) for ours, theirs in plain.names.items()}
    arguments |= {"y": site.value} | ({} if site.weights is None else {WEIGHT: site.weights})
    formula = plain.family.formula_for_large_counts or plain.family.formula
    return RowSum(formula, arguments, site.log_likelihood, plain.inverse_link)
