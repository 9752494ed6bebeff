"""The sites of a predictor's intercept and coefficients, and their default prior."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike

from ppl import distributions as dist
from ppl.data.sparse import product
from ppl.formulas.basis import Basis
from ppl.formulas.encoding import Encoder
from ppl.formulas.parameters import Parameter, Parameters, described
from ppl.messages.wording import listing
from ppl.modelling.joint import JointPrior
from ppl.modelling.statements import assume_jointly

WIDTH = 2.5  # of a coefficient's prior, in spreads of the outcome per typical size of its column
_MOST_SCALAR_SITES = 50  # more would be slow to compile, so they share one
_MOST_SHOWN = 4  # coefficients in the centre of a printed prior
_MOST_DENSE = 64  # columns whose shares in each other are kept as a dense matrix


class Scale(NamedTuple):
    """Where a predictor is expected to lie, on its link scale."""

    centre: float = 0.0
    spread: float = 1.0


class Values(NamedTuple):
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

        def add(name: str, columns: np.ndarray, dims: dict[str, list[str]], term: str | None = None) -> None:
            own = columns if dims else columns[0]
            prior = dist.Normal(scale.centre * basis.ones[own] + 0.0, WIDTH * scale.spread / basis.sizes[own])
            self._parameters.append(sites.add(name, prior, dims, term))
            by_site.append(columns)

        self._has_intercept = fixed.has_intercept and takes_intercept
        if self._has_intercept:
            add(sites.claim(f"{prefix}Intercept"), np.zeros(1, int), {})
        terms = [prefix + name for name in fixed.names]
        shared = [j for j, term in enumerate(terms) if not fixed.labels[j] and not sites.is_given(term)]
        if len(shared) > _MOST_SCALAR_SITES:
            name = sites.claim(f"{prefix}beta")
            labels = [fixed.names[j] for j in shared]
            add(name, np.flatnonzero(np.isin(owners, shared)), {sites.claim(f"{name}_term"): labels})
        for j, term in enumerate(terms):
            if len(shared) <= _MOST_SCALAR_SITES or j not in shared:
                name, labels = sites.claim(term, f"b_{term}"), [] if fixed.is_smooth[j] else fixed.labels[j] or []
                add(name, np.flatnonzero(owners == j), {sites.claim(f"{name}_level"): labels} if labels else {}, term)

        columns = np.concatenate([np.zeros(0, int), *by_site])
        self._sites = np.repeat(np.arange(len(by_site)), list(map(len, by_site)))  # of each entry
        self._shares, self._means = basis.shares[columns][:, columns], basis.shares[[0]][:, columns].toarray()[0]
        self._order = np.argsort(basis.ranks[columns])
        self._terms = [self._place(np.flatnonzero(owners[columns] == j)) for j in range(len(terms))]

    @property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self._parameters]

    @property
    def intercept(self) -> str | None:
        return self._parameters[0].name if self._has_intercept else None

    def site_of(self, term: int) -> tuple[str, slice]:
        site, place = self._terms[term]
        return self._parameters[site].name, place

    def _place(self, entries: np.ndarray) -> tuple[int, slice]:
        """The number of the site that has these entries, and where it has them."""
        site = self._sites[entries[0]]
        start = entries[0] - np.searchsorted(self._sites, site)
        return site, slice(start, start + len(entries))

    def __call__(self) -> Values:
        if not self._parameters:
            return Values(0.0, [], 0.0)
        values = assume_jointly([parameter[:3] for parameter in self._parameters], self._joint_prior)
        by_term = [jnp.atleast_1d(values[site])[place] for site, place in self._terms]
        if self._has_intercept:
            return Values(values[0], by_term, 0.0)
        return Values(0.0, by_term, _flat(values) @ self._means if self._means.any() else 0.0)

    def _joint_prior(self, is_free: list[bool]) -> JointPrior | None:
        """A site that has the user's prior, or a value, is its own base value. The others still depend on it."""
        is_default = np.logical_and(is_free, [parameter.is_default for parameter in self._parameters])
        shares = scipy.sparse.csr_array(self._shares * is_default[self._sites, None])
        shares.eliminate_zeros()
        return JointPrior(partial(_to_base, shares), partial(_from_base, shares, self._order)) if shares.nnz else None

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
        """Of the default priors whose centres move with other coefficients."""
        found = {}
        for site, parameter in enumerate(self._parameters):
            rows = self._shares[self._sites == site]
            if parameter.is_default and rows.nnz:
                shares = -rows.toarray()[0] if rows.shape[0] == 1 else np.where(abs(rows).sum(0), np.nan, 0)
                centre, width = described(parameter.prior.loc), described(parameter.prior.scale)
                found[parameter.name] = f"Normal({centre}{self.shift(shares)}, {width})"
        return found


def _flat(values: Sequence[ArrayLike]) -> jax.Array:
    return jnp.concatenate([jnp.ravel(jnp.asarray(value, float)) for value in values])


def _shaped_like(values: Sequence[ArrayLike], flat: jax.Array) -> list[jax.Array]:
    parts = jnp.split(flat, np.cumsum([np.size(value) for value in values])[:-1])
    return [part.reshape(np.shape(value)) for part, value in zip(parts, values, strict=True)]


def _to_base(shares: scipy.sparse.csr_array, values: Sequence[ArrayLike]) -> list[jax.Array]:
    flat = _flat(values)
    is_dense = len(flat) <= _MOST_DENSE or shares.nnz > len(flat) ** 2 / 8
    return _shaped_like(values, flat + (shares.toarray() @ flat if is_dense else product(shares, flat)))


def _from_base(shares: scipy.sparse.csr_array, order: np.ndarray, values: Sequence[ArrayLike]) -> list[jax.Array]:
    flat = solve_triangular(shares[order][:, order].toarray(), _flat(values)[order], unit_diagonal=True)
    return _shaped_like(values, flat[np.argsort(order)])
