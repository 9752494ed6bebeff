"""A regression whose predictor is a curve in parameters, each of which has a linear predictor of its own."""

import re
from collections.abc import Callable, Mapping
from functools import partial

import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpyro.distributions import Distribution

from ppl import distributions as dist
from ppl.distributions.no_prior import NoPositivePrior, NoPrior
from ppl.errors import ModelError, OptionError
from ppl.formulas.coefficients import Scale
from ppl.formulas.columns import DataSource
from ppl.formulas.curve import CurveReader
from ppl.formulas.curve_rows import state_structure
from ppl.formulas.design import Encoded, Inputs, Orthogonalised
from ppl.formulas.encoding import Encoder
from ppl.formulas.parameters import Parameter, Parameters
from ppl.formulas.predictor import Linear, Predictor
from ppl.formulas.recipe import Recipe
from ppl.formulas.syntax import FormulaReader, halves

_NAME = r"`[^`]+`|[^\s!-\-/:-@\[-^`{-~]+"
_CURVE = "~"  # the key of the covariates among the inputs, which no parameter can have


class NonlinearRecipe(Recipe):
    """Its `means` are the predictors of the curve's parameters."""

    def _texts(self, reader: FormulaReader, source: DataSource) -> tuple[dict[str, str], list[tuple[str, str]]]:
        if self.outcome.is_categorical:
            raise OptionError("family='categorical' has a predictor for each class, so it cannot take nonlinear=True.")
        texts, further = {}, []
        for left, text in map(halves, self._formulas[1:]):
            if not re.fullmatch(rf"({_NAME})(\s*\+\s*({_NAME}))*", left):
                raise ModelError(f"Before the ~ of a parameter's formula go names, as in 'a + b ~ 1', not {left!r}.")
            for name in (name.strip("`") for name in re.findall(_NAME, left)):
                if name in self._arguments:
                    further.append((name, text))
                elif name in source.names:
                    raise ModelError(f"{name!r} is both a column of the data and a parameter. Rename one of them.")
                elif name in texts:
                    raise ModelError(f"The parameter {name!r} has two formulas. Give it one, with all its terms.")
                else:
                    texts[name] = text
        expression = halves(self._formulas[0])[1]
        for name in {*re.findall(_NAME, expression)} & {*self._arguments} - {*source.names}:
            raise ModelError(
                f"{name!r} is an argument of family={self.outcome.family!r}. Give the parameter another name."
            )
        if not texts:
            raise ModelError(
                "With nonlinear=True each parameter needs a formula, as in ['y ~ a * exp(-k * t)', 'a + k ~ 1']."
            )
        read = CurveReader(reader, source, list(texts), expression)
        self.curve = read.curve
        self.covariates = [Encoder([term], reader.aliases, source, as_numbers=True) for term in read.covariates]
        return texts, further

    def _inputs(self, encoded: dict[str, Encoded], source: DataSource) -> dict[str, Inputs]:
        return super()._inputs(encoded, source) | {_CURVE: Inputs([], (self.covariates_in(source),), 0.0)}

    def _name_means(
        self, sites: Parameters, bases: dict[str, list[Orthogonalised]], scales: list[Scale]
    ) -> tuple[list[Predictor], Scale]:
        own = _WithoutUnits(sites)
        means = [Predictor(self._designs[name], bases[name], Scale(), own, f"{name}_", True) for name in self._of_mean]
        return means, scales[0]

    @property
    def by_formula(self) -> Mapping[str, list[Predictor]]:
        return {name: [one] for name, one in [*zip(self._of_mean, self.means, strict=True), *self.others.items()]}

    def priors(self, given: set[str]) -> list[str]:
        wanted = "has no prior, which only maximum_likelihood can do without"
        return [re.sub(r"~ No\w*Prior\(\)$", wanted, line) for line in super().priors(given)]

    def _means(
        self, inputs: dict[str, Inputs], groups: dict[str, pd.Series]
    ) -> tuple[list[Linear], Callable[[], None]]:
        assert self.curve
        linear = [one(inputs[name], groups) for name, one in zip(self._of_mean, self.means, strict=True)]
        parameters = [jnp.asarray(one.total(), float) for one in linear]
        covariates, rows = inputs[_CURVE].slopes[0], linear[0].x.shape[0]
        eta = jnp.broadcast_to(self.curve(parameters, covariates), rows)
        mean = Linear(np.zeros((rows, 0)), eta, np.zeros(0), eta.mean() if self.cuts else 0.0)
        return [mean], partial(state_structure, self.curve, parameters, covariates)


class _WithoutUnits(Parameters):
    """The same sites, where coefficients and scales have no default prior: nothing says what their unit is."""

    def __init__(self, sites: Parameters) -> None:
        self.__dict__ = sites.__dict__

    def add(
        self,
        name: str,
        default: Distribution,
        dims: dict[str, list[str]],
        term: str | None = None,
        shared: Distribution | None = None,
    ) -> Parameter:
        if isinstance(default, dist.Normal | dist.Exponential | dist.HalfCauchy):
            super().add(name, NoPrior() if isinstance(default, dist.Normal) else NoPositivePrior(), dims, term, shared)
            self.listed[-1] = self.listed[-1]._replace(is_default=False)
            return self.listed[-1]
        return super().add(name, default, dims, term, shared)
