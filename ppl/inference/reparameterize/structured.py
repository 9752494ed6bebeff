"""A structure's slope and curvature in the sampler's coordinates, in closed form."""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ppl.inference.marginal.sites import structure_of
from ppl.inference.reparameterize.recentred import Placed, Recentred
from ppl.structure.structure import Structure, repeated

# Rows, and multiplications in Z'WZ. With more, sparse products on the host take longer than probes do.
_MOST_ROWS, _MOST_WORK = 200_000, 2e7


class Weights(NamedTuple):
    """All that the scales change, while the effects stay as they are."""

    rows: np.ndarray  # W
    inverse_roots: list[np.ndarray]


class Quadratic(NamedTuple):
    """Of the likelihood, in the effects' coordinates. Its matrices have a column for each of the target's."""

    slope: np.ndarray
    curvature: sp.csr_array
    z: np.ndarray  # the standardised effects
    u: np.ndarray  # Λz
    to_z: sp.csr_array  # their slopes
    to_u: sp.csr_array
    weights: Weights


class StructuredEffects:
    """A structure whose terms are a sampler's effects. Its matrices lead from the coordinates to z, by the values."""

    def __init__(self, density: Recentred, structure: Structure) -> None:
        self._structure, layout, reported = structure, density.target.layout, structure.reported
        self._bases = {name: one.basis for name, one in density.target.model._correlated.items()}
        starts = {place.start: name for name, place in structure.places.items() if name in self._bases}
        self._stated = [starts.get(term.entries[0, 0]) for term in structure.terms]  # the site, if it has a basis
        entries = np.concatenate([term.entries.ravel() for term in structure.terms])
        self.is_of = {name: layout.holds([name])[entries] for name in density.effects}  # for each entry of z

        def slopes(name: str, place: slice) -> sp.csr_array:
            """Of a site's values. Those of one with bounds are not followed."""
            size, basis = layout.variables[name].size, self._bases.get(name, np.eye(1))
            if layout.is_constrained[place].any():
                return sp.csr_array((size, place.stop - place.start))
            return repeated((basis, size // len(basis)))

        values = sp.csr_array(sp.block_diag([slopes(name, place) for name, (place, _) in layout.places.items()]))
        self._deviations = values[reported.entries] - reported.of_values @ values
        own = np.arange(len(entries)), np.searchsorted(reported.entries, entries)
        units = reported.of_effects[own[::-1]]  # 0 for a site that is written non-centred
        self._picking = sp.csr_array((np.divide(1, units, out=0 * units, where=units != 0), own), (len(entries),) * 2)
        is_shared = layout.is_in({name for one in density.effects.values() for name in one.approximation.shared})
        moves = np.linalg.solve(structure.change, values[structure.entries][:, is_shared].toarray())
        self._columns = np.array([one.columns.times(moves[one.places]) for one in structure.predictors])
        self._shared = sp.eye_array(layout.dimension, format="csr")[is_shared]
        structure.expansion(structure.fixed_part(np.zeros(len(moves))))  # or each chain's thread would trace it

    @staticmethod
    def of(density: Recentred) -> "StructuredEffects | None":
        """None with fields or angles, or if a coefficient has bounds."""
        target, layout = density.target, density.target.layout

        def read() -> StructuredEffects | None:
            if not (structure := structure_of(target.integrating(tuple(density.effects), ()))):
                return None
            has_bounds = np.isfinite(layout.bounds).any(0)[structure.entries] & ~structure.is_log
            work = sum(one.design.nnz for one in structure.predictors) ** 2 / structure.rows.count
            is_plain = work <= _MOST_WORK and not (structure.ordered or has_bounds.any())
            return StructuredEffects(density, structure) if is_plain else None

        is_small = sum(math.prod(one.shape) for one in layout.likelihoods.values()) <= _MOST_ROWS
        # Two probes measure a site that follows nothing, in less time than it takes to trace the row function.
        follows = any(one.approximation.scales or one.approximation.outer for one in density.effects.values())
        if follows and is_small and not (density.fields or density.angles):
            return target.once("structured effects", read)
        return None

    def _roots(self, placed: Placed) -> list[np.ndarray]:
        """A formula's own correlations may have lost the digits that its basis keeps."""
        return [
            np.linalg.solve(term.change, self._bases[name] @ placed.frames[name].root[0])
            if name
            else term.root_at(placed.values)
            for term, name in zip(self._structure.terms, self._stated, strict=True)
        ]

    def _by_level(self, blocks: list[np.ndarray]) -> sp.csr_array:
        return repeated(*((block, term.levels) for block, term in zip(blocks, self._structure.terms, strict=True)))

    def _expansion(self, placed: Placed, u: np.ndarray, roots: list[np.ndarray]) -> tuple[np.ndarray, Weights]:
        structure = self._structure
        etas = structure.random_part(u, onto=structure.fixed_part(structure.coefficients_at(placed.values)))
        scores, weights = structure.expansion(etas)
        return scores, Weights(weights[: structure.with_effects], list(map(np.linalg.inv, roots)))

    def quadratic(self, placed: Placed) -> Quadratic:
        structure, reported, roots = self._structure, self._structure.reported, self._roots(placed)
        inverses = [np.linalg.inv(term.change @ root) for term, root in zip(structure.terms, roots, strict=True)]
        inverse = by_level = self._by_level(inverses) @ self._picking + reported.of_standardised.T
        for _ in range(np.diff(reported.of_effects.indptr).max() - 1):  # where effects are the means of others
            inverse = inverse + by_level - by_level @ structure.loadings(roots) @ inverse
        z = inverse @ (placed.values[reported.entries] - reported.offset - reported.of_values @ placed.values)
        to_u = self._by_level(roots) @ (to_z := inverse @ self._deviations)
        scores, weights = self._expansion(placed, u := structure.scaled(roots, z), roots)
        designs = [one.design for one in structure.predictors[: structure.with_effects]]
        curvature = sp.csr_array(to_u.shape)
        for design, rows in zip(designs, weights.rows, strict=True):
            for own, other in zip(rows, designs, strict=False):
                curvature += (design.T @ (sp.diags_array(own) @ other)).tocsr() @ to_u
            curvature += sp.csr_array(design.T @ np.einsum("kn,kns->ns", rows, self._columns)) @ self._shared
        slope = to_u.T @ structure.effect_slopes(scores)
        return Quadratic(slope, to_u.T.tocsr() @ curvature, z, u, to_z, to_u, weights)

    def weights(self, placed: Placed, u: np.ndarray) -> Weights:
        return self._expansion(placed, u, self._roots(placed))[1]

    def information(self, weights: Weights, move: np.ndarray, name: str) -> float:
        """The curvature along a move of Λz, without that of this site's prior."""
        etas, z = self._structure.random_part(move), self._structure.scaled(weights.inverse_roots, move)
        return np.einsum("in,ijn,jn->", etas, weights.rows[:, : len(etas)], etas) + np.sum(z[~self.is_of[name]] ** 2)
