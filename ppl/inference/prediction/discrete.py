"""Variables that are summed out, in prediction: what a fit says of them, and which units LOO leaves out."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax.typing import ArrayLike

from ppl.contexts.site import Site
from ppl.data.array import Array
from ppl.data.categories import NEW_LEVELS_ADVICE, places_among
from ppl.errors import DataError, ModelError
from ppl.inference.prediction.levels import in_one_spelling
from ppl.messages.wording import listing
from ppl.modelling.evaluation import Evaluation
from ppl.modelling.summation import Summation
from ppl.modelling.variables import summed_values


class FittedVariable(NamedTuple):
    """New rows share it with the fitted ones if there is one in all, or one for each group."""

    values: np.ndarray
    labels: np.ndarray | None  # of its groups
    is_of_mode: bool  # the fit then has each value's probability, and not a draw

    @staticmethod
    def of(array: xr.DataArray) -> "FittedVariable":
        dims: list[Hashable] = [dim for dim in array.dims if dim not in ("chain", "draw", f"{array.name}_value")]
        labels = array[dims[0]].values if dims else None
        return FittedVariable(summed_values(array.attrs), labels, f"{array.name}_value" in array.dims)

    def in_place_of(
        self, log_priors: jax.Array, fitted: Array, summation: Summation, evaluation: Evaluation
    ) -> tuple[ArrayLike, jax.Array]:
        """The values, and their log probabilities by unit. A new group keeps its prior."""
        labels, fitted = summation.units.labels, jnp.asarray(fitted)
        if (labels is None) != (self.labels is None):
            raise ModelError("its per is not that of the fitted model. Use this model's own fit.")
        if self.is_of_mode and evaluation.summation:
            raise ModelError(
                "a mode does not keep how it depends on the variable around it. Predict from ppl.laplace's draws."
            )
        if labels is None and self.is_of_mode:
            return self.values, jnp.log(fitted)[:, None]
        if labels is None:
            return fitted[None].astype(int), jnp.zeros((1, 1))
        if not np.array_equal(self.values, summation.values):
            raise ModelError(
                f"its values run from {summation.values[0]} to {summation.values[-1]}, and the fit's from "
                f"{self.values[0]} to {self.values[-1]}. Pass the range to the model, so that new data keep it."
            )
        places = np.array(places_among(*in_one_spelling(labels, np.asarray(self.labels))), int)
        unseen = [labels[code] for code in np.unique(summation.blocks) if places[code] < 0]
        if unseen and not evaluation.samples_new_levels:
            raise DataError(f"the fit lacks the new data's {listing(map(str, unseen))}.{NEW_LEVELS_ADVICE}")
        known = fitted[places.clip(0)]
        probabilities = known.T if self.is_of_mode else 1.0 * (self.values[:, None] == known)
        return self.values, jnp.where(places >= 0, jnp.log(probabilities), log_priors)


def left_out_units(summation: Summation, sites: Mapping[str, Site]) -> tuple[str, np.ndarray]:
    """The name of their log likelihoods, and for each whether anything is observed of it."""
    site, units = summation.site, summation.units
    count = summation.blocks.max() + 1 if units.is_chain else units.count(summation.rows)
    if units.kind == "all" or (units.is_chain and count == 1):
        which = "are one chain of" if units.is_chain else "all share"
        raise ModelError(
            f"Site {site.name!r}: the rows {which} this variable, so they have no separate likelihoods, and LOO has "
            f"nothing to leave out. Check the model with posterior_predictive.\n  {site.source}"
        )
    observed = np.bincount(summation.blocks, units.observed(summation.terms, summation.rows), count) > 0
    outcomes = [name for name in summation.names if sites[name].kind == "observe"]
    is_by_row = units.kind == "row" and not units.is_chain and len(outcomes) == 1
    return outcomes[0] if is_by_row else site.name, observed
