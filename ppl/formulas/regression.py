"""`ppl.regression`, and the model that it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from ppl.errors import OptionError
from ppl.inference.arviz_versions import Fit, arviz_statistics
from ppl.inference.modes.result import ModeResult
from ppl.modelling.model import Correlated, Model, model

if TYPE_CHECKING:
    from ppl.formulas.recipe import Recipe


class RegressionModel(Model):
    """Print it to see each site with its prior."""

    function: "Recipe"

    def with_data(self, data: object) -> "RegressionModel":
        """The same model for other rows, with the levels, scales, knots and priors of the first data."""
        return replace(self, arguments=_bound(self.function, self.function.arguments(data)))

    def summary(self, fit: "Fit | ModeResult", *, effects: bool = False) -> pd.DataFrame:
        """Of draws or of a mode. The group effects, and a spline's, are left out unless `effects` is true."""
        if isinstance(fit, ModeResult):
            hidden = tuple(self._integrated)
            return replace(fit, marginalized=hidden).summary(effects=effects)
        if not hasattr(fit, "posterior"):
            raise OptionError(f"fit must come from sample, laplace or a mode routine, but is {type(fit).__name__}.")
        return arviz_statistics().summary(
            fit, var_names=[n for n in fit.posterior.data_vars if effects or n not in self._integrated]
        )

    @property
    def _integrated(self) -> list[str]:
        return [self._prefix + effects.name for effects in self.function.effects]

    @property
    def _class_values(self) -> dict[str, list[float]]:
        return {self._prefix + site: values for site, values in self.function.class_values.items()}

    @property
    def _unestimable(self) -> list[str]:
        return self.function.unestimable

    @property
    def _prefix(self) -> str:
        return "".join(f"{name}." for verb, name in reversed(self._changes) if verb == "prefix")

    @property
    def _learnt(self) -> list[object]:
        return self.function.learnt

    @property
    def _correlated(self) -> dict[str, Correlated]:
        prefix = self._prefix
        return {
            prefix + one.name: Correlated(prefix + one.sd.name, prefix + one.cor.name, one.basis)
            for one in self.function.effects
            if one.cor
        }

    @property
    def _coefficients(self) -> list[str]:
        return [self._prefix + name for name in self.function.coefficients]

    def _migrated(self, posterior: xr.Dataset) -> xr.Dataset:
        from ppl.formulas.stored import migrated

        return migrated(self.function, self._prefix, posterior)

    def __repr__(self) -> str:
        rows = self.arguments["inputs"]["mean"].blocks[0].matrix.shape[0]
        changes = [f".{verb}({detail if verb == 'prefix' else ', '.join(detail)})" for verb, detail in self._changes]
        given, prefix = set[str](), ""
        for verb, detail in self._changes:
            if verb == "prefix":
                prefix = f"{detail}.{prefix}"
            else:
                given.update(name.removeprefix(prefix) for name in detail)
        return "\n".join([*self.function.describe(rows, self.arguments["censoring"], given), *changes])


def regression(
    formula: str | Sequence[str],
    data: object,
    *,
    family: object = "normal",
    priors: Mapping[str, object] | None = None,
    weights: str | None = None,
    trials: str | None = None,
    censored: str | None = None,
    link: str | None = None,
) -> RegressionModel:
    """A model from a formula in lme4's notation, such as "y ~ x + (1 | g)".

    Further formulas in a list predict the family's other arguments: "sigma ~ x", "zero ~ x". `priors` replaces the
    defaults, by site or term. `weights`, `trials` and `censored` name columns of `data`, a pandas or Polars frame.
    Each family has one link, and a `link` that names another is refused.
    """
    from ppl.formulas.outcome import OutcomeColumns  # here, so that importing ppl does not import formulaic
    from ppl.formulas.recipe import Recipe

    formulas = [formula] if isinstance(formula, str) else formula
    if not (isinstance(formulas, list | tuple) and formulas and all(isinstance(text, str) for text in formulas)):
        raise OptionError("formula must be text such as 'y ~ x + (1 | g)', or a list of such, and comes before data.")
    recipe = Recipe()
    arguments = recipe.learn(list(formulas), data, family, link, priors, OutcomeColumns(weights, trials, censored))
    return RegressionModel(recipe, _bound(recipe, arguments))


def _bound(recipe: "Recipe", arguments: dict[str, Any]) -> Mapping[str, Any]:
    return model(recipe)(**arguments).arguments
