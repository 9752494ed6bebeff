"""`ppl.regression`, and the model that it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import pandas as pd
import xarray as xr
from jax.typing import ArrayLike

from ppl.data.snapshot import snapshot
from ppl.errors import OptionError
from ppl.formulas.columns import DataSource
from ppl.inference.arviz_versions import Fit
from ppl.inference.fitted import given_to, summary_of
from ppl.inference.modes.result import ModeResult
from ppl.modelling.model import Correlated, Model
from ppl.modelling.outline import Outline
from ppl.modelling.starts import OwnStarts
from ppl.structure.statement import StatedModel

if TYPE_CHECKING:
    from ppl.formulas.recipe import Recipe


@dataclass(frozen=True, eq=False, repr=False)
class RegressionModel(Model):
    """Print it to see each site with its prior."""

    function: "Recipe"

    _frame: pd.DataFrame = field(default_factory=pd.DataFrame)  # for reports, and for cluster=

    def with_data(self, data: object) -> "RegressionModel":
        """The same model for other rows, with the levels, scales, knots and priors of the first data.

        Args:
            data: a frame or a dict of columns, which needs no outcome.
        """
        arguments = snapshot(self.function.arguments(source := DataSource(data)))
        return replace(self, arguments=arguments, _frame=_kept(source.frame))

    def summary(self, fit: "Fit | ModeResult", *, effects: bool = False, level: float = 0.95) -> pd.DataFrame:
        """The rows of `ppl.summary`, in one frame.

        Args:
            fit: this model's mode, or its draws.
            effects: True adds the group effects, and a smooth's.
            level: the probability of the intervals.
        """
        return summary_of(self, fit, level, effects=effects).flat()

    @property
    def _outline(self) -> Outline:
        return self.function.outline(self._facts, len(self._frame), self._prefix)

    @property
    def _facts(self) -> list[str]:
        return self.function.facts(len(self._frame), self.arguments["weights"], self.arguments["censoring"])

    @property
    def _columns(self) -> dict[str, pd.Series]:
        return {str(name): column for name, column in self._frame.items()}

    def __reduce__(self) -> tuple[object, ...]:
        """The frame's index, its attributes and the columns that the formula does not use stay behind."""
        recipe, of_residuals = self.function, self.function.residuals.columns if self.function.residuals else []
        is_used = self._frame.columns.astype(str).isin([*recipe.needs, *recipe.outcome.all_columns, *of_residuals])
        return *super().__reduce__(), {"_frame": pd.DataFrame(self._frame.loc[:, is_used].reset_index(drop=True))}

    @property
    def _integrated(self) -> list[str]:
        return [self._prefix + name for name in self.function.integrated]

    @property
    def _class_values(self) -> dict[str, list[float]]:
        return {self._prefix + self.function.site: codes} if (codes := self.function.outcome.codes) else {}

    @property
    def _unestimable(self) -> list[str]:
        return self.function.unestimable

    @property
    def _prefix(self) -> str:
        return "".join(f"{name}." for verb, name in reversed(self._changes) if verb == "prefix")

    @property
    def _given_to_formula(self) -> dict[str, ArrayLike]:
        """The values from `fix` and `condition`, by the sites' names before any prefix."""
        prefix = self._prefix
        return {name.removeprefix(prefix): value for name, value in given_to(self).items() if name.startswith(prefix)}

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
        recipe = self.function
        return [self._prefix + name for name in recipe.coefficients + ([recipe.cuts.name] if recipe.cuts else [])]

    @property
    def _starts(self) -> Callable[[Mapping[str, ArrayLike]], OwnStarts] | None:
        return self._curve_starts if self.function.curve and self.arguments["y"] is not None else None

    def _curve_starts(self, init: Mapping[str, ArrayLike]) -> OwnStarts:
        from ppl.formulas.curve_starts import curve_starts

        prefix = self._prefix
        given = {name.removeprefix(prefix): value for name, value in init.items()} | self._given_to_formula
        found = curve_starts(self.function, DataSource(self._frame), self.arguments, given)
        return found._replace(values=[{prefix + name: value for name, value in own.items()} for own in found.values])

    def _stated(self) -> StatedModel | None:
        from ppl.formulas.stated import StatedRegression, can_state

        is_plain = not self._changes and can_state(self.function, self.arguments)
        return StatedRegression(self.function, self.arguments) if is_plain else None

    def _require_mode(self) -> None:
        for predictor in self.function.predictors:
            predictor.coefficients.require_mode()

    def _migrated(self, posterior: xr.Dataset) -> xr.Dataset:
        from ppl.formulas.stored import migrated

        return migrated(self.function, self._prefix, posterior)

    def __repr__(self) -> str:
        changes = [f".{verb}({detail if verb == 'prefix' else ', '.join(detail)})" for verb, detail in self._changes]
        return "\n".join([*self._facts, *self.function.priors({*self._given_to_formula}), *changes])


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
    se: str | None = None,
    residuals: str | None = None,
    matrices: Mapping[str, object] | None = None,
    nonlinear: bool = False,
) -> RegressionModel:
    """A model from a formula in lme4's notation, such as "y ~ x + (1 | g)", with weak default priors.

    Args:
        formula: the formula, or a list in which further ones predict the family's other arguments, as in ["y ~ x",
            "sigma ~ x"].
        data: a pandas or Polars frame, or a dict of columns.
        family: "normal", "student_t", "double_exponential", "bernoulli", "binomial", "poisson", "negative_binomial",
            "ordered", "categorical", "gamma", "beta", "weibull" or "lognormal"; a count family after "zero_inflated_";
            a count or positive family after "hurdle_"; or a `GLM` class of your own.
        priors: distributions in place of the defaults, by site or term. The key "slopes" is for all the slopes at once.
        weights: a column that says how many times each row counts. These are not lme4's precision weights.
        trials: the column of a binomial outcome's trials.
        censored: a column of booleans, where true is right-censored, or of "left", "right" and "none".
        link: "probit", "cloglog", "log", "identity" or "inverse" in place of the family's own, where it suits that.
        se: a column of known standard errors, which take the place of sigma, as in a meta-analysis.
        residuals: "ar1(t)" or "ar1(t | g)" makes a normal outcome's residuals autoregressive.
        matrices: those that icar(), bym2() and gr() name, as in {"W": neighbours}.
        nonlinear: True makes the first formula an expression in columns and in parameters, each of which has a formula,
            as in ["y ~ a * exp(-k * t)", "a ~ 1 + (1 | g)", "k ~ 1"].

    Returns:
        A `Model` that also has `with_data` and `summary`. Print it to see each site with its prior.
    """
    from ppl.formulas.latent.matrices import Matrices  # here, so that importing ppl does not import formulaic
    from ppl.formulas.nonlinear import NonlinearRecipe
    from ppl.formulas.outcome import OutcomeColumns
    from ppl.formulas.recipe import Recipe

    formulas = [formula] if isinstance(formula, str) else formula
    if not (isinstance(formulas, list | tuple) and formulas and all(isinstance(text, str) for text in formulas)):
        raise OptionError("formula must be text such as 'y ~ x + (1 | g)', or a list of such, and comes before data.")
    if nonlinear not in (True, False):
        raise OptionError(f"nonlinear must be True or False, but is {nonlinear!r}.")
    recipe, source = NonlinearRecipe() if nonlinear else Recipe(), DataSource(data)
    columns = OutcomeColumns(weights, trials, censored, se)
    arguments = recipe.learn(list(formulas), source, family, link, priors, columns, Matrices(matrices), residuals)
    return RegressionModel(recipe, snapshot(arguments), _frame=_kept(source.frame))


def _kept(frame: pd.DataFrame) -> pd.DataFrame:
    """From version 3, pandas itself copies a column if its owner changes it."""
    return frame.copy(deep=pd.__version__.startswith("2."))
