"""mo: a coefficient, which is the average step from one level to the next, and each step's share of the whole."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ppl import distributions as dist
from ppl.data.categories import places_among, plainly
from ppl.errors import DataError
from ppl.formulas.coefficients import WIDTH
from ppl.formulas.columns import DataSource, as_factor
from ppl.formulas.latent.base import Derived, FitValues, Latent, Loadings, Placement, Sites
from ppl.formulas.latent.calls import Call
from ppl.formulas.parameters import Parameters
from ppl.messages.wording import listing

MOST_LEVELS = 100


class MonotonicTerm(Latent):
    is_group, has_effects = False, True

    def __init__(self, call: Call, source: DataSource) -> None:
        super().__init__(call)
        (name,), column = call.columns, source[call.columns[0]]
        labels = as_factor(column).categories.tolist()
        if source.holds_labels(name) and not column.cat.ordered:
            raise DataError(
                f"{call} needs an order, but {name!r} has labels in none: {listing(map(repr, labels))}. State it with "
                "pd.Categorical(values, categories=[lowest, ..., highest], ordered=True)."
            )
        if not 3 <= len(labels) <= MOST_LEVELS:
            raise DataError(
                f"{call} needs 3 to {MOST_LEVELS} levels, but {name!r} has {len(labels):,}. Write "
                + (f"{name} itself." if len(labels) < 3 else f"s({name}), or round it.")
            )
        self.levels, self.fact = {name: labels}, " < ".join(map(repr, labels)) + f" in {call}"
        self.spread = float(np.std(self.placed(source).codes))

    def placed(self, source: DataSource) -> Placement:
        ((name, labels),) = self.levels.items()
        source.require_complete([name])
        factor = as_factor(source[name])
        codes = np.array(places_among(factor.categories, labels), np.int32)[factor.codes]
        if (codes < 0).any():
            label = factor.categories.tolist()[factor.codes[np.argmax(codes < 0)]]
            raise DataError(
                f"{name!r} is {label!r} at row {source.row(codes < 0)}, which {self.call} was not fitted to."
            )
        return Placement(codes)

    def line(self, placement: Placement) -> tuple[np.ndarray, np.ndarray]:
        return 0 * placement.codes, placement.codes * 1.0

    def sites(self, sites: Parameters, prefix: str, spread: float) -> "MonotonicSites":
        return MonotonicSites(self, sites, prefix, spread)


class MonotonicSites(Sites):
    """REML does not integrate the coefficient out, since its column depends on the shares."""

    def __init__(self, term: MonotonicTerm, sites: Parameters, prefix: str, spread: float) -> None:
        (labels,), stem = term.levels.values(), f"{prefix}{term.call}"
        steps = [f"{plainly(low)}|{plainly(high)}" for low, high in pairwise(labels)]
        prior = dist.Normal(0.0, WIDTH * spread / term.spread)
        self.slope = sites.add(sites.claim(stem), prior, {}, shared=sites.common_prior(prefix))
        self._shares = sites.add(
            sites.claim(f"share_{stem}"), dist.Dirichlet(np.ones(len(steps))), {sites.claim(f"{stem}_step"): steps}
        )
        self.term, self.shares, self.roles = term, [self._shares.name], {self._shares.name: "scale"}

    def __call__(self, placement: Placement) -> ArrayLike:
        return _effects(self.slope.value(), self._shares.value())[placement.codes]

    def loadings(self, placement: Placement, values: FitValues) -> Loadings:
        inputs = np.append(values.places(self.slope.name), values.places(self._shares.name))
        entries = values.derived(self.slope.name, Derived(lambda own, _: _effects(own[0], own[1:]), inputs))
        return entries[placement.codes, None], np.ones((len(placement.codes), 1))


def _effects(slope: jax.Array, shares: jax.Array) -> jax.Array:
    """The first level's is 0."""
    return slope * len(shares) * jnp.matmul(np.tri(len(shares) + 1, len(shares), -1), shares)
