"""NumPyro's distributions, the fused GLMs, and a few priors."""

from typing import Any

import numpyro.distributions as _numpyro

from ppl.distributions.corrected import (
    Bernoulli,
    BernoulliLogits,
    Binomial,
    BinomialLogits,
    GammaPoisson,
    NegativeBinomial,
    NegativeBinomial2,
    NegativeBinomialLogits,
    NegativeBinomialProbs,
    OrderedLogistic,
    Poisson,
    ZeroInflatedNegativeBinomial2,
)
from ppl.distributions.families.bernoulli import BernoulliLogitGLM
from ppl.distributions.families.binomial import BinomialLogitGLM
from ppl.distributions.families.categorical import CategoricalLogitGLM
from ppl.distributions.families.double_exponential import DoubleExponential, DoubleExponentialGLM
from ppl.distributions.families.negative_binomial import NegativeBinomialLogGLM
from ppl.distributions.families.normal import NormalGLM
from ppl.distributions.families.ordered import OrderedLogisticGLM
from ppl.distributions.families.poisson import PoissonLogGLM
from ppl.distributions.families.student_t import StudentTGLM
from ppl.distributions.glm.base import GLM
from ppl.distributions.glm.formula import Formula
from ppl.distributions.priors import Flat, HalfFlat, Ordered
from ppl.messages.wording import suggest as _suggest

__all__ = [
    "GLM", "Bernoulli", "BernoulliLogitGLM", "BernoulliLogits", "Binomial", "BinomialLogitGLM", "BinomialLogits",
    "CategoricalLogitGLM", "DoubleExponential", "DoubleExponentialGLM", "Flat", "Formula", "GammaPoisson", "HalfFlat",
    "NegativeBinomial", "NegativeBinomial2", "NegativeBinomialLogGLM", "NegativeBinomialLogits",
    "NegativeBinomialProbs", "NormalGLM", "Ordered", "OrderedLogistic", "OrderedLogisticGLM", "PoissonLogGLM",
    "Poisson", "StudentTGLM", "ZeroInflatedNegativeBinomial2",
]  # fmt: skip
__all__ += [name for name in _numpyro.__all__ if name not in __all__]


def __getattr__(name: str) -> Any:
    if name.startswith("_") or not hasattr(_numpyro, name):
        raise AttributeError(f"ppl.distributions has no {name!r}.{_suggest(name, __all__)}")
    return getattr(_numpyro, name)


def __dir__() -> list[str]:
    return __all__
