"""NumPyro's distributions, corrected where they are wrong; the fused GLMs; and a few priors."""

from typing import Any

import numpyro.distributions as _numpyro

from ppl.distributions.corrected.continuous import (
    Beta,
    BetaProportion,
    Chi2,
    Dagum,
    DoublyTruncatedPowerLaw,
    Exponential,
    Gamma,
    Gompertz,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    Kumaraswamy,
    Levy,
    LogNormal,
    LowerTruncatedPowerLaw,
    Pareto,
    RelaxedBernoulliLogits,
    StudentT,
    VonMises,
    Weibull,
)
from ppl.distributions.corrected.discrete import (
    Bernoulli,
    BernoulliLogits,
    BernoulliProbs,
    BetaBinomial,
    BetaNegativeBinomial,
    Binomial,
    BinomialLogits,
    BinomialProbs,
    Categorical,
    CategoricalProbs,
    DirichletMultinomial,
    GammaPoisson,
    Geometric,
    GeometricProbs,
    Multinomial,
    MultinomialLogits,
    MultinomialProbs,
    NegativeBinomial,
    NegativeBinomial2,
    NegativeBinomialLogits,
    NegativeBinomialProbs,
    OrderedLogistic,
    Poisson,
    RelaxedBernoulli,
)
from ppl.distributions.corrected.multivariate import Dirichlet, LKJCholesky, MultivariateStudentT, ProjectedNormal
from ppl.distributions.families.bernoulli import BernoulliLogitGLM
from ppl.distributions.families.beta import BetaLogitGLM
from ppl.distributions.families.binomial import BinomialLogitGLM
from ppl.distributions.families.categorical import CategoricalLogitGLM
from ppl.distributions.families.double_exponential import DoubleExponential, DoubleExponentialGLM
from ppl.distributions.families.gamma import GammaLogGLM
from ppl.distributions.families.lognormal import LogNormalGLM
from ppl.distributions.families.negative_binomial import NegativeBinomialLogGLM
from ppl.distributions.families.normal import NormalGLM
from ppl.distributions.families.ordered import OrderedLogisticGLM
from ppl.distributions.families.poisson import PoissonLogGLM
from ppl.distributions.families.student_t import StudentTGLM
from ppl.distributions.families.weibull import WeibullLogGLM
from ppl.distributions.glm.base import GLM
from ppl.distributions.glm.formula import Formula
from ppl.distributions.markov import MarkovChain
from ppl.distributions.priors import Flat, HalfFlat, Ordered
from ppl.distributions.wrappers.censored import (
    IntervalCensoredDistribution,
    LeftCensoredDistribution,
    RightCensoredDistribution,
)
from ppl.distributions.wrappers.copulas import GaussianCopula, GaussianCopulaBeta
from ppl.distributions.wrappers.mixtures import Mixture, MixtureGeneral, MixtureSameFamily
from ppl.distributions.wrappers.transformed import FoldedDistribution, TransformedDistribution
from ppl.distributions.wrappers.truncated import (
    LeftTruncatedDistribution,
    LeftTruncatedGamma,
    RightTruncatedDistribution,
    RightTruncatedGamma,
    TruncatedCauchy,
    TruncatedDistribution,
    TruncatedGamma,
    TruncatedNormal,
    TwoSidedTruncatedDistribution,
    TwoSidedTruncatedGamma,
)
from ppl.distributions.wrappers.zeros import (
    HurdleDistribution,
    HurdleGamma,
    HurdleGLM,
    HurdleLogits,
    HurdleLogNormal,
    HurdleNegativeBinomial2,
    HurdlePoisson,
    HurdleProbs,
    ZeroInflatedDistribution,
    ZeroInflatedGLM,
    ZeroInflatedLogits,
    ZeroInflatedNegativeBinomial2,
    ZeroInflatedPoisson,
    ZeroInflatedProbs,
)
from ppl.messages.wording import suggest as _suggest

__all__ = [
    "Bernoulli", "BernoulliLogitGLM", "BernoulliLogits", "BernoulliProbs", "Beta", "BetaBinomial", "BetaLogitGLM",
    "BetaNegativeBinomial", "BetaProportion", "Binomial", "BinomialLogitGLM", "BinomialLogits", "BinomialProbs",
    "Categorical", "CategoricalLogitGLM", "CategoricalProbs", "Chi2", "Dagum", "Dirichlet", "DirichletMultinomial",
    "DoubleExponential", "DoubleExponentialGLM", "DoublyTruncatedPowerLaw", "Exponential", "Flat", "FoldedDistribution",
    "Formula", "GLM", "Gamma", "GammaLogGLM", "GammaPoisson", "GaussianCopula", "GaussianCopulaBeta", "Geometric",
    "GeometricProbs", "Gompertz", "HalfCauchy", "HalfFlat", "HalfNormal", "HurdleDistribution", "HurdleGLM",
    "HurdleGamma", "HurdleLogNormal", "HurdleLogits", "HurdleNegativeBinomial2", "HurdlePoisson", "HurdleProbs",
    "IntervalCensoredDistribution", "InverseGamma", "Kumaraswamy", "LKJCholesky", "LeftCensoredDistribution",
    "LeftTruncatedDistribution", "LeftTruncatedGamma", "Levy", "LogNormal", "LogNormalGLM", "LowerTruncatedPowerLaw",
    "MarkovChain", "Mixture", "MixtureGeneral", "MixtureSameFamily", "Multinomial", "MultinomialLogits",
    "MultinomialProbs",
    "MultivariateStudentT", "NegativeBinomial", "NegativeBinomial2", "NegativeBinomialLogGLM", "NegativeBinomialLogits",
    "NegativeBinomialProbs", "NormalGLM", "Ordered", "OrderedLogistic", "OrderedLogisticGLM", "Pareto", "Poisson",
    "PoissonLogGLM", "ProjectedNormal", "RelaxedBernoulli", "RelaxedBernoulliLogits", "RightCensoredDistribution",
    "RightTruncatedDistribution", "RightTruncatedGamma", "StudentT", "StudentTGLM", "TransformedDistribution",
    "TruncatedCauchy", "TruncatedDistribution", "TruncatedGamma", "TruncatedNormal", "TwoSidedTruncatedDistribution",
    "TwoSidedTruncatedGamma", "VonMises", "Weibull", "WeibullLogGLM", "ZeroInflatedDistribution", "ZeroInflatedGLM",
    "ZeroInflatedLogits", "ZeroInflatedNegativeBinomial2", "ZeroInflatedPoisson", "ZeroInflatedProbs",
]  # fmt: skip
__all__ += [name for name in _numpyro.__all__ if name not in __all__]


def __getattr__(name: str) -> Any:
    if name.startswith("_") or not hasattr(_numpyro, name):
        raise AttributeError(f"ppl.distributions has no {name!r}.{_suggest(name, __all__)}")
    return getattr(_numpyro, name)


def __dir__() -> list[str]:
    return __all__
