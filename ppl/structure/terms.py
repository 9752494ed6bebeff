"""A term: normal effects u = root @ z for each level, where z is standard normal."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.ad import ADType
from ppl.ad.gradient import jacobian
from ppl.structure.columns import whitening
from ppl.tracing.unrolled import cholesky

_INSIDE = 1 - 1e-12  # keeps a singular matrix of correlations from rounding to one that has no Cholesky factor
_RATIOS = 0.1, 1e4  # the least and the most by which one update multiplies a variance, so that 0 is not reached


class Correlation(NamedTuple):
    """A site that holds a Cholesky factor, or else the pairs below the diagonal."""

    site: str
    entries: np.ndarray
    form: Literal["factor", "pairs"]


class DesignBlock(NamedTuple):
    """Part of a term's design: a row adds `values[row] @ u[codes[row]]` to a predictor. A code of -1 adds nothing."""

    term: int
    predictor: int
    codes: np.ndarray
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class Term:
    """Entries are places in the flat vector of all the parameters' values.

    The design's columns have been made orthonormal, so a level's effects as the model has them are `change @ u`. The
    coordinates are the root's own entries, with no bounds: a scale of 0 or a correlation of 1 is an ordinary point.
    """

    entries: np.ndarray  # levels by width
    place: slice  # among all the terms' effects
    change: np.ndarray
    scales: np.ndarray  # one for each column, if they are correlated; or one for all; or none, if that is 1
    correlation: Correlation | None = None
    is_flat: bool = False  # coefficients, which REML integrates out with no prior
    is_basis: bool = False  # a row sums several of its effects, as in a smooth

    @property
    def searches_shape(self) -> bool:
        """Whether it has a parameter among the structure's coefficients, as a field may."""
        return False

    @property
    def levels(self) -> int:
        return self.entries.shape[0]

    @cached_property
    def width(self) -> int:
        return self.entries.shape[1]

    @cached_property
    def parameters(self) -> np.ndarray:
        """The entries of its scales and correlations."""
        return np.append(self.scales, self.correlation.entries) if self.correlation else self.scales

    @cached_property
    def directions(self) -> np.ndarray:
        """What each coordinate adds to the root."""
        if not self.correlation:
            return np.eye(self.width)[None][: len(self.scales)]
        return np.eye(self.width**2)[np.tri(self.width, dtype=bool).ravel()].reshape(-1, self.width, self.width)

    def of(self, effects: np.ndarray) -> np.ndarray:
        """Its part of a vector, with a row for each level."""
        return effects[self.place].reshape(self.entries.shape)

    def root(self, coordinates: np.ndarray) -> np.ndarray:
        if not len(self.scales):
            return np.eye(self.width) if self.is_flat else np.linalg.inv(self.change)
        return (self.directions.T @ coordinates).T

    def coordinates(self, root: np.ndarray) -> np.ndarray:
        """Of a root that gives the same covariance."""
        if self.correlation:
            return triangular(root)[np.tri(self.width, dtype=bool)]
        return np.abs(root[0, : len(self.scales)])

    def first_root(self, scale: float, smoothness: float) -> np.ndarray:
        """For effects of about that size. With a `smoothness` of 0 a walk follows each row, and with 1 it is flat."""
        return self.root(self.coordinates(scale * np.eye(self.width)))

    def updated(
        self, coordinates: np.ndarray, z: np.ndarray, of_prior: np.ndarray, shrinkages: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """By Fellner and Schall's rule, from its rows of z and of Qz.

        The new coordinates, the z that gives the same effects, and the largest change in the logarithm of a scale.
        """
        if not self.correlation:
            ratio = np.sqrt(np.clip(np.sum(z * of_prior) / effective_df(shrinkages), *_RATIOS))
            return coordinates * ratio, z / ratio, abs(np.log(ratio))
        values, vectors = np.linalg.eigh(shrinkages.sum(0))
        unit = vectors / np.sqrt(np.maximum(values, 1e-12)) @ vectors.T
        values, vectors = np.linalg.eigh(unit @ (z.T @ z) @ unit)
        ratios, root = np.sqrt(np.clip(values, *_RATIOS)), self.root(coordinates)
        moved = self.coordinates(root @ (vectors * ratios @ vectors.T))
        return moved, z.dot(np.linalg.lstsq(self.root(moved), root, 1e-15)[0].T), np.abs(np.log(ratios)).max()

    def expected_errors(self, root: np.ndarray, shrinkages: np.ndarray) -> np.ndarray:
        """Columns of a standard error each in the coordinates, with the levels taken to be independent.

        Fisher's information vanishes with the root, so it is raised by the curvature that is usual at 0.
        """
        if not len(self.scales):
            return np.zeros((0, 0))
        inverse = np.linalg.pinv(root)
        moves = inverse @ self.directions
        products = shrinkages @ (moves + moves.mT)[:, None]
        at_zero = np.linalg.norm(inverse.T @ shrinkages @ inverse) / np.sqrt(self.width if self.correlation else 1)
        return whitening((np.einsum("aljk,blkj->ab", products, products) + at_zero * np.eye(len(moves))) / 2)[0]

    def as_reported(self, root: np.ndarray) -> np.ndarray:
        """The root that the model's own scales and correlations give, for the same covariance."""
        return root if self.is_flat else np.linalg.solve(self.change, triangular(self.change @ root))

    def inside(self, root: np.ndarray, least: float) -> np.ndarray:
        """Moved by so much from any boundary."""
        return triangular(np.hstack([root, least * np.eye(len(root))]))

    def slopes(self, in_root: np.ndarray) -> np.ndarray:
        return self.directions.reshape(-1, in_root.size).dot(in_root.ravel())

    def root_at(self, values: np.ndarray) -> np.ndarray:
        """From the parameters' values."""
        if not len(self.scales):
            return self.root(values[:0])
        return np.linalg.solve(self.change, values[self.scales, None] * self._factor_at(values))

    def _factor_at(self, values: np.ndarray) -> np.ndarray:
        factor = np.eye(self.width)
        if self.correlation and self.correlation.form == "factor":
            factor = values[self.correlation.entries].reshape(factor.shape)
        elif self.correlation:
            factor[np.tril_indices(self.width, -1)] = values[self.correlation.entries]
            factor = np.linalg.cholesky(factor)
        return factor

    def root_moves(self, values: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """Moves of that root's entries which change the covariance as each column of the values' `moves` does."""
        if not len(self.scales):
            return np.zeros((self.width**2, moves.shape[1]))
        factor, scales = self._factor_at(values), values[self.scales, None]
        of_factor = np.zeros((moves.shape[1], *factor.shape))
        if self.correlation and self.correlation.form == "factor":
            of_factor = moves[self.correlation.entries].T.reshape(of_factor.shape)
        elif self.correlation:
            of_factor[:, *np.tril_indices(self.width, -1)] = moves[self.correlation.entries].T
            of_factor = of_factor @ np.linalg.pinv(factor).T
        own = np.linalg.solve(self.change, moves[self.scales].T[..., None] * factor + scales * of_factor)
        return own.reshape(len(own), -1).T

    def write(self, root: np.ndarray, values: np.ndarray) -> None:
        """The reverse. An effect whose scale is 0 is given no correlations."""
        own = triangular(self.change @ root)
        scales = np.linalg.norm(own, axis=1)
        values[self.scales] = scales[: len(self.scales)]
        if self.correlation:
            factor = np.divide(own, scales[:, None], out=np.eye(self.width), where=scales[:, None] > 0)
            pairs = (factor @ factor.T * _INSIDE)[np.tri(self.width, k=-1, dtype=bool)].clip(-1, 1)
            values[self.correlation.entries] = factor.ravel() if self.correlation.form == "factor" else pairs

    def write_moves(self, adtype: ADType, root: np.ndarray, moves: np.ndarray, spread: np.ndarray) -> None:
        """The reverse of `root_moves`, into `spread`, which has those of the coefficients already."""
        width = len(self.scales)
        at = (self.change @ root)[:width, :width].ravel()
        moves = (self.change @ moves.reshape(len(root), -1)).reshape(*root.shape, -1)[:width, :width]
        found = jacobian(adtype, _scales_and_pairs_of, at) @ (moves := moves.reshape(len(at), -1))
        if self.correlation and self.correlation.form == "factor":  # apart, since a singular one's slopes are NaN
            found = np.vstack([found[:width], jacobian(adtype, _factor_of, at) @ moves])
        spread[self.parameters] = found

    def on_boundary(self, values: np.ndarray, is_singular: bool) -> np.ndarray:
        """The entries that have no standard error. Rounding hides from `values` whether its root `is_singular`."""
        zeros = self.scales[values[self.scales] == 0]
        return np.append(zeros, self.correlation.entries) if self.correlation and is_singular else zeros


def effective_df(shrinkages: np.ndarray) -> float:
    """How many of a term's effects the data determine; never quite 0."""
    return max(shrinkages.trace(axis1=1, axis2=2).sum(), 1e-12)


def triangular(root: np.ndarray) -> np.ndarray:
    """The Cholesky factor of root @ root.T, without the rounding of that product."""
    lower = np.linalg.qr(root.T, "r").T
    return lower * np.where(lower.diagonal() < 0, -1, 1) + 0.0


# As `Term.write`, for the delta method to differentiate. Each takes a flattened root.


def _rows(root: jax.Array) -> tuple[jax.Array, jax.Array]:
    root = root.reshape(-1, round(root.size**0.5))
    squares = jnp.sum(root**2, axis=1)
    lengths = jnp.sqrt(jnp.where(squares > 0, squares, 1.0))
    return lengths, root / lengths[:, None]


def _scales_and_pairs_of(root: jax.Array) -> jax.Array:
    scales, unit = _rows(root)
    return jnp.append(scales, (unit @ unit.T)[np.tril_indices(len(unit), -1)])


def _factor_of(root: jax.Array) -> jax.Array:
    unit = _rows(root)[1]
    return cholesky(unit @ unit.T).ravel()
