"""The sites of a predictor's intercept and coefficients, and their default prior."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike
from numpyro.distributions import Distribution

from ppl import distributions as dist
from ppl.data.sparse import product
from ppl.errors import OptionError
from ppl.formulas.basis import Basis
from ppl.formulas.encoding import Encoder
from ppl.formulas.parameters import SLOPES, Parameter, Parameters, described
from ppl.formulas.slopes import SlopesFunction
from ppl.formulas.triplets import Triplets
from ppl.messages.wording import listing
from ppl.modelling.joint import JointPrior
from ppl.modelling.outline import Role
from ppl.modelling.statements import assume_jointly

WIDTH = 2.5  # of a coefficient's prior, in spreads of the outcome per typical size of its column
_MOST_SCALAR_SITES = 50  # more would be slow to compile, so they share one
_MOST_SHOWN = 4  # coefficients in the centre of a printed prior
_MOST_DENSE = 64  # columns whose shares in each other are kept as a dense matrix


class Scale(NamedTuple):
    """Where a predictor is expected to lie, on its link scale."""

    centre: float = 0.0
    spread: float = 1.0


class CoefficientValues(NamedTuple):
    intercept: ArrayLike
    by_term: list[jax.Array]
    at_means: ArrayLike  # what the terms add to the predictor on average


class Coefficients:
    """`owners` gives each column's term. Without `takes_intercept`, something else plays that part."""

    def __init__(
        self,
        fixed: Encoder,
        basis: Basis,
        owners: np.ndarray,
        scale: Scale,
        sites: Parameters,
        prefix: str,
        takes_intercept: bool,
    ) -> None:
        self._parameters: list[Parameter] = []
        by_site: list[np.ndarray] = []  # for each site, its columns in the basis

        terms = [prefix + name for name in fixed.names]
        of_slopes = sites.of_slopes(prefix, terms)
        slopes: list[int] = []  # the sites that take that prior

        def add(name: str, columns: np.ndarray, dims: dict[str, list[str]], term: str | None = None) -> None:
            own = columns if dims else columns[0]
            prior = dist.Normal(scale.centre * basis.ones[own] + 0.0, WIDTH * scale.spread / basis.sizes[own])
            is_slope = (owner := owners[columns[0]]) >= 0 and owner not in fixed.smooths
            common = of_slopes if is_slope and isinstance(of_slopes, Distribution) else None
            has_own = sites.is_given(name) or bool(term and sites.is_given(term))
            parameter = sites.add(name, prior, dims, term, common)
            if is_slope and of_slopes and (parameter.is_default or not has_own):
                slopes.append(len(by_site))
            self._parameters.append(parameter)
            by_site.append(columns)

        self._has_intercept = fixed.has_intercept and takes_intercept
        if self._has_intercept:
            add(sites.claim(f"{prefix}Intercept"), np.zeros(1, int), {})
        shared = [j for j, term in enumerate(terms) if not fixed.labels[j] and not sites.is_given(term)]
        if len(shared) > _MOST_SCALAR_SITES:
            name = sites.claim(f"{prefix}beta")
            labels = [fixed.names[j] for j in shared]
            add(name, np.flatnonzero(np.isin(owners, shared)), {sites.claim(f"{name}_term"): labels})
        for j, term in enumerate(terms):
            if len(shared) <= _MOST_SCALAR_SITES or j not in shared:
                name = sites.claim(term, f"b_{term}")
                labels = fixed.smooths[j].lines if j in fixed.smooths else fixed.labels[j] or []
                add(name, np.flatnonzero(owners == j), {sites.claim(f"{name}_level"): labels} if labels else {}, term)

        columns = np.concatenate([np.zeros(0, int), *by_site])
        self._sites = np.repeat(np.arange(len(by_site)), list(map(len, by_site)))  # of each entry
        self._shares, self._means = basis.shares.block(columns, columns), basis.shares[[0]].toarray()[0, columns]
        self._ranks = basis.ranks[columns]
        self.places = [self._place(np.flatnonzero(owners[columns] == j)) for j in range(len(terms))]  # by term
        if of_slopes and not slopes:
            raise OptionError(
                f"priors has '{prefix}{SLOPES}', but no coefficient is left for it: it is not for the intercept, a "
                "smooth or a series, or a term that has its own. Take it out."
            )
        self.function: SlopesFunction | None = None
        self._derived: list[int] = []  # the sites whose values that function gives
        if of_slopes and not isinstance(of_slopes, Distribution):
            self._derived = slopes
            self.function = SlopesFunction(of_slopes, [self._parameters[site] for site in slopes], sites, prefix)

    @property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self._parameters]

    @property
    def intercept(self) -> str | None:
        return self._parameters[0].name if self._has_intercept else None

    @property
    def roles(self) -> dict[str, Role]:
        return self.function.roles if self.function else {}

    def require_mode(self) -> None:
        if self.function:
            raise OptionError(
                f"{self.function.title} is a function, and a joint mode of slopes and their scales misleads: a "
                "horseshoe's is at 0. Use ppl.sample; or for a mode, give a distribution, such as dist.Normal(0, 1)."
            )

    def _place(self, entries: np.ndarray) -> tuple[str, slice]:
        """The site that has these entries, and where it has them."""
        site = self._sites[entries[0]]
        start = entries[0] - np.searchsorted(self._sites, site)
        return self._parameters[site].name, slice(start, start + len(entries))

    def __call__(self) -> CoefficientValues:
        if not self._parameters:
            return CoefficientValues(0.0, [], 0.0)
        values = self._values()
        by_name = dict(zip(self.names, values, strict=True))
        by_term = [jnp.atleast_1d(by_name[name])[place] for name, place in self.places]
        if self._has_intercept:
            return CoefficientValues(values[0], by_term, 0.0)
        return CoefficientValues(0.0, by_term, _flat(values) @ self._means if self._means.any() else 0.0)

    def _values(self) -> list[jax.Array]:
        """Of each site."""
        made = self.function() if self.function else []
        values = dict(zip(self._derived, made, strict=True))
        if stated := [site for site in range(len(self._parameters)) if site not in values]:
            parameters = [self._parameters[site][:3] for site in stated]
            values |= zip(stated, assume_jointly(parameters, partial(self._joint_prior, stated, made)), strict=True)
        return [values[site] for site in range(len(values))]

    def _joint_prior(self, sites: list[int], made: list[jax.Array], is_free: list[bool]) -> JointPrior | None:
        """A site that has the user's prior, or a value, is its own base value. The others still depend on it.

        So they do on the slopes that a function has `made`.
        """
        defaults = [site for site in compress(sites, is_free) if self._parameters[site].is_default]
        shares = self._shares.where(np.isin(self._sites, defaults)[self._shares.rows])
        if not shares.nnz:
            return None
        if not made:
            return JointPrior(partial(_to_base, shares), partial(_from_base, shares, np.argsort(self._ranks)))
        stated, others = np.flatnonzero(is_stated := np.isin(self._sites, sites)), np.flatnonzero(~is_stated)
        own, order = shares.block(stated, stated), np.argsort(self._ranks[stated])
        shift = shares.block(stated, others).toarray() @ _flat(made)
        # The sampler moves the centred intercept: far from the columns' means, the other would follow every slope.
        return JointPrior(
            lambda values: _shaped_like(values, _flat(_to_base(own, values)) + shift),
            lambda values: _from_base(own, order, _shaped_like(values, _flat(values) - shift)),
            is_coordinates=True,
        )

    def shift(self, shares: np.ndarray | None = None) -> str:
        """Such as " + 2010 year + c·f". By default, it is what the terms add to the predictor on average."""
        shares, parts = self._means if shares is None else shares, {}
        for site in np.unique(self._sites[shares != 0]).tolist():
            own = shares[self._sites == site]
            is_number = len(own) == 1 and not np.isnan(own[0])
            parts[self._parameters[site].name] = f"{'-+'[int(own[0] > 0)]} {abs(own[0]):.4g} " if is_number else "+ c·"
        if len(parts) > _MOST_SHOWN:
            return f" + c·({listing(parts)})"
        return "".join(f" {share}{name}" for name, share in parts.items())

    def descriptions(self) -> dict[str, str]:
        """Of the default priors whose centres move with other coefficients, and of those that a function gives."""
        found, by_row = {}, self._shares.tocsr()
        for site, parameter in enumerate(self._parameters):
            rows = by_row[self._sites == site]
            if parameter.is_default and rows.nnz:
                shares = -rows.toarray()[0] if rows.shape[0] == 1 else np.where(abs(rows).sum(0), np.nan, 0)
                centre, width = described(parameter.prior.loc), described(parameter.prior.scale)
                found[parameter.name] = f"Normal({centre}{self.shift(shares)}, {width})"
        return found | (self.function.descriptions() if self.function else {})


def _flat(values: Sequence[ArrayLike]) -> jax.Array:
    return jnp.concatenate([jnp.ravel(jnp.asarray(value, float)) for value in values])


def _shaped_like(values: Sequence[ArrayLike], flat: jax.Array) -> list[jax.Array]:
    parts = jnp.split(flat, np.cumsum([np.size(value) for value in values])[:-1])
    return [part.reshape(np.shape(value)) for part, value in zip(parts, values, strict=True)]


def _to_base(shares: Triplets, values: Sequence[ArrayLike]) -> list[jax.Array]:
    flat = _flat(values)
    is_dense = len(flat) <= _MOST_DENSE or shares.nnz > len(flat) ** 2 / 8
    return _shaped_like(values, flat + (shares.toarray() @ flat if is_dense else product(shares.tocsr(), flat)))


def _from_base(shares: Triplets, order: np.ndarray, values: Sequence[ArrayLike]) -> list[jax.Array]:
    flat = solve_triangular(shares.block(order, order).toarray(), _flat(values)[order], unit_diagonal=True)
    return _shaped_like(values, flat[np.argsort(order)])
