"""A structure at its mode, and what changes when the parameters move: the effects, the errors, and each row's score."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ppl.inference.marginal.conditional import ConditionalEffects, covariance_root
from ppl.inference.marginal.integrals import Integral, Roots, adjusted_scores, effects_by_coefficients
from ppl.structure.columns import whitening
from ppl.structure.structure import Structure

_MOST_OF_SIGMA, _MOST_CHANGES = 50, 1 << 23  # coefficients, each of which takes a pass over the rows; and entries


class Satterthwaite(NamedTuple):
    """Given the variances, the values at `entries` have the covariance root @ root.T.

    A move of one standard error in the variances adds root @ change @ root.T, for each of the independent `changes`.
    """

    entries: np.ndarray
    root: np.ndarray
    changes: np.ndarray


class Linearised:
    """Each column of `moves` is a move of the coefficients, and then of each root's entries."""

    def __init__(
        self, structure: Structure, coefficients: np.ndarray, integral: Integral | None, moves: np.ndarray
    ) -> None:
        self._structure, self._coefficients, self._integral = structure, coefficients, integral
        self._moves, *of_roots = structure.split(np.nan_to_num(moves))
        self._root_moves = [  # the root of a flat term is a mere unit
            own.T.reshape(-1, term.width, term.width) * (not term.is_flat)
            for term, own in zip(structure.terms, of_roots, strict=True)
        ]
        self._roots: Roots = integral.roots if integral else []
        self._z = integral.z if integral else np.zeros(0)
        self._transposed, self._prior = [root.T for root in self._roots], structure.prior_at(coefficients)

    @cached_property
    def _etas(self) -> np.ndarray:
        structure = self._structure
        return structure.random_part(structure.scaled(self._roots, self._z), structure.fixed_part(self._coefficients))

    @cached_property
    def _expansion(self) -> tuple[np.ndarray, np.ndarray]:
        return self._structure.expansion(self._etas)

    @cached_property
    def _crossproducts(self) -> list[np.ndarray]:
        return self._structure.precision.crossproducts(self._expansion[1])

    @cached_property
    def _halves(self) -> tuple[sp.coo_array, sp.coo_array]:
        half = self._structure.precision.half(self._crossproducts, [np.eye(len(root)) for root in self._roots], None)
        return half, half.T

    def _among_effects(self, effects: np.ndarray) -> np.ndarray:
        """Z'WZ times each column."""
        return (self._halves[0] @ effects + self._halves[1] @ effects).reshape(effects.shape)

    @cached_property
    def _across(self) -> np.ndarray:
        return effects_by_coefficients(self._structure, self._expansion[1])

    def _along(self, columns: np.ndarray) -> list[Roots]:
        """The roots' moves, for these combinations of the columns."""
        return [[(own.T @ column).T for own in self._root_moves] for column in columns.T]

    def effects(self, values: np.ndarray, spread: np.ndarray) -> ConditionalEffects:
        """`spread` has the same moves, of all the values. Those of the integrated sites are not read."""
        structure, reported, integral = self._structure, self._structure.reported, self._integral
        assert integral
        pull = structure.effect_slopes(self._expansion[0])
        columns = _moving(*self._root_moves)  # few, where the coefficients may be many
        of_u, of_pull, as_reported = np.zeros((3, structure.size, columns.shape[1]))
        for i, own in enumerate(self._along(columns)):
            of_u[:, i], of_pull[:, i] = structure.scaled(own, self._z), structure.scaled([m.T for m in own], pull)
            as_reported[:, i] = structure.scaled(
                [t.change @ m for t, m in zip(structure.terms, own, strict=True)], self._z
            )
        of_roots = of_pull - structure.scaled(self._transposed, self._among_effects(of_u))
        of_coefficients = structure.scaled(self._transposed, self._across)
        for place, slope in structure.prior_slopes(self._coefficients, self._z).items():
            of_coefficients[:, place] = slope
        of_z = integral.factor.solve(np.hstack([of_roots, of_coefficients]))
        loadings = structure.loadings(self._roots)
        (moves := loadings @ of_z)[:, : columns.shape[1]] += reported.of_effects @ as_reported
        return ConditionalEffects(
            means=reported.offset + reported.of_values @ values + loadings @ self._z,
            loadings=loadings,
            factor=integral.factor,
            half=structure.precision.half(self._crossproducts, self._roots, self._prior),
            constraints=structure.precision.constraints,
            moves=moves @ np.vstack([columns.T, -self._moves]) + reported.of_values @ np.nan_to_num(spread),
        )

    def satterthwaite(self) -> Satterthwaite | None:
        """None unless the outcome is normal. The covariance is the inverse of a precision M, so it loses N' dM N."""
        structure = self._structure
        if not structure.is_gaussian:
            return None
        (mean, *noise), weights = structure.predictors, self._expansion[1][0, 0]
        of_sigma = self._moves[noise[0].places] if noise else self._moves[:0]
        columns = _moving(of_sigma, self._moves[structure.with_columns.stop :], *self._root_moves)
        count = mean.columns.count + sum(term.width for term in structure.terms if term.is_flat)
        if len(of_sigma) > _MOST_OF_SIGMA or columns.shape[1] * count**2 > _MOST_CHANGES:
            return None
        entries, root, of_coefficients, of_z = self._covariance_root(weights)
        changes = np.zeros((columns.shape[1], root.shape[1], root.shape[1]))
        of_u = structure.scaled(self._roots, of_z)
        if structure.terms:
            pulls = self._across[:, mean.places] @ of_coefficients + self._among_effects(of_u)
            for change, moves in zip(changes, self._along(columns), strict=True):
                change -= (half := pulls.T @ structure.scaled(moves, of_z)) + half.T
        for place, slope in structure.prior_slopes(self._coefficients, of_z).items():
            changes -= np.multiply.outer(self._moves[place] @ columns, of_z.T @ slope)
        if structure.has_noise:  # which needs no pass over the rows
            of_prior = of_z.T @ self._prior.times(of_z) if structure.terms else 0
            changes += 2 * (of_sigma @ columns)[0][:, None, None] * (np.eye(root.shape[1]) - of_prior)
        elif noise:
            for change, move in zip(changes, (of_sigma @ columns).T, strict=True):
                change += 2 * self._form(weights * noise[0].columns.times(move), of_coefficients, of_u)
        return Satterthwaite(entries, root, changes)

    def _form(self, weights: np.ndarray, coefficients: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """F'WF, for F = X @ coefficients + Z @ effects, which is never made."""
        structure, mean = self._structure, self._structure.predictors[0]
        half = coefficients.T @ mean.columns.sandwich(weights, mean.columns) @ coefficients / 2
        if structure.terms:
            units, precision = [np.eye(len(root)) for root in self._roots], structure.precision
            own = precision.half(precision.crossproducts(weights[None, None]), units, prior=None) @ effects
            half += effects.T @ (own.reshape(effects.shape) + mean.columns.across(weights, mean.design) @ coefficients)
        return half + half.T

    def _covariance_root(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Of the mean's coefficients, given the variances: the values' entries, and its rows for values, them and z."""
        structure, mean, integral = self._structure, self._structure.predictors[0], self._integral
        curvature, solved = mean.columns.sandwich(weights, mean.columns), np.zeros((0, mean.columns.count))
        if integral and structure.terms:
            across = structure.scaled(self._transposed, self._across[:, mean.places])
            curvature -= across.T @ (solved := integral.factor.solve(across))
        own = whitening(curvature)[0]
        entries, of_z = structure.entries[mean.places], -solved @ own
        root = structure.change[np.ix_(mean.places, mean.places)] @ own
        for term, unit in zip(structure.terms, self._roots, strict=True):
            if integral and term.is_flat:
                of_z = np.hstack([of_z, covariance_root(integral.factor, np.arange(structure.size)[term.place])])
                own, root = (np.pad(matrix, [(0, 0), (0, term.width)]) for matrix in (own, root))
                entries, root = (
                    np.append(entries, term.entries),
                    np.vstack([root, term.change @ unit @ of_z[term.place]]),
                )
        return entries, root, own, of_z

    def scores(self, clusters: sp.csr_array, flat_moves: np.ndarray) -> np.ndarray:
        """Each cluster's slope of the marginal log likelihood along each move, and then along each of these of z.

        `clusters` has a row for each row of data, and must cut across no effects but the flat ones.
        """
        structure, integral, roots = self._structure, self._integral, self._roots
        scores = plain = self._expansion[0]
        totals, further = np.zeros((clusters.shape[1], self._moves.shape[1])), []
        if integral and structure.terms:
            precision, moving, pull = structure.precision, structure.with_effects, structure.effect_slopes(plain)
            scores, adjoint = adjusted_scores(structure, self._etas, roots, integral.factor, pull, 0.0)
            weights, columns = self._expansion[1][:moving, :moving], _moving(*self._root_moves)
            inverse = integral.factor.inverse
            for column, moves in zip(columns.T, self._along(columns), strict=True):
                leverages = precision.leverages((moves, inverse, roots), (roots, inverse, moves))
                rows = scores[:moving] * structure.random_part(structure.scaled(moves, self._z))
                rows += plain[:moving] * structure.random_part(structure.scaled(moves, adjoint))
                rows -= (weights * leverages).sum(0)
                totals += np.outer(clusters.T @ rows.sum(0), column)
            for move in flat_moves.T:
                further.append(
                    clusters.T @ (plain[:moving] * structure.random_part(structure.scaled(roots, move))).sum(0)
                )
        for predictor, own in zip(structure.predictors, scores, strict=True):
            totals += predictor.columns.across(own, clusters) @ self._moves[predictor.places]
        return np.column_stack([totals, *further])


def _moving(*moves: np.ndarray) -> np.ndarray:
    """Orthonormal combinations of the columns, outside which none of these moves. A root has them on axis 0."""
    rows = [own if own.ndim == 2 else own.reshape(len(own), own.shape[1] ** 2).T for own in moves]
    lengths = np.linalg.norm(whole := np.vstack(rows), axis=1)
    _, sizes, ways = np.linalg.svd(whole[lengths > 0] / lengths[lengths > 0, None], full_matrices=False)
    return ways[sizes > np.finfo(float).eps * max(whole.shape) * sizes.max(initial=0)].T
