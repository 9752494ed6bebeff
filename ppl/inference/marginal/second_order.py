"""The Hessian of a structure's marginal likelihood: the product rule, on the gradient in `integrals.py`.

A move, like a gradient, has the coefficients and then each root's entries. A name that starts with `d_` is a
derivative along one.
"""

from typing import NamedTuple

import numpy as np

from ppl.inference.marginal.integrals import Integral, Integrator, NormalIntegrator, Roots, outer
from ppl.messages.progress import advance
from ppl.structure.fields.base import second_derivative_of, slope_of
from ppl.structure.fields.term import FieldTerm
from ppl.structure.priors import is_linked
from ppl.structure.structure import Structure


def curvature_along(
    structure: Structure,
    integrator: Integrator,
    found: Integral,
    of_coefficients: np.ndarray,
    of_terms: list[np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Minus the Hessian among some columns, which move the coefficients and each term's coordinates; and their moves.

    Those include whatever is profiled out. `found` has its slopes.
    """
    terms, curvature = structure.terms_at(found.coefficients), np.zeros((of_coefficients.shape[1],) * 2)
    of_roots = [t.directions.reshape(-1, t.width**2).T @ own for t, own in zip(terms, of_terms, strict=True)]
    for place, term in structure.shaped(terms):  # its root is a scale times a function of the shape
        number, slope = terms.index(term), term.shape_at(found.coefficients[place])[1]
        scale, in_root = found.roots[number][0, 0] / found.unit / term.unit_root[0, 0], found.root_slopes[number]
        first = slope * term.field.root_slope(term.shape)
        second = slope**2 * term.field.root_second_derivative(term.shape, slope) + term.shape_bend * first
        of_roots[number] += np.outer(scale * first, way := of_coefficients[place])
        other = 2 * np.vdot(in_root, first) * of_terms[number].sum(0) + scale * np.vdot(in_root, second) * way
        curvature -= found.unit * np.outer(way, other)
    ways = np.vstack([of_coefficients, *of_roots])
    own = (
        _Profiled(structure, found, integrator)
        if isinstance(integrator, NormalIntegrator)
        else _Laplace(structure, found)
    )
    slopes, moves = np.zeros(ways.shape), np.zeros(ways.shape)
    for i, move in enumerate(ways.T):
        d_coefficients, *flat = structure.split(move)
        d_roots = [entries.reshape(root.shape) for entries, root in zip(flat, found.roots, strict=True)]
        slopes[:, i], moves[:, i] = own.along(d_coefficients, d_roots)
        advance()
    return curvature - ways.T @ slopes, moves


class _Shape(NamedTuple):
    """A linked term's derivatives in the coefficient that stands for its shape."""

    place: int
    of_products: np.ndarray  # the slopes of Q's entries
    bend_of_products: np.ndarray  # their second derivatives, but for the bend of the coefficient itself
    bend: float  # that, and the second derivative of half of log det Q

    @staticmethod
    def of(term: FieldTerm, place: int, found: Integral) -> "_Shape":
        field, unit = term.field, term.shape_at(found.coefficients[place])[1]
        of_products, of_determinant = (
            second_derivative_of(one, term.shape, unit) * unit**2 for one in (field.products, field.log_determinant)
        )
        bend = float(of_determinant / 2 + found.slopes[place] * term.shape_bend)
        return _Shape(place, slope_of(field.products, term.shape) * unit, of_products, bend)


class _SecondOrder:
    """What comes of the log determinant and of the fields' shapes, which is the same for every family.

    A family's `along` gives the Hessian times a move, and the whole move that it makes.
    """

    def __init__(self, structure: Structure, found: Integral, roots: Roots, crossproducts: list[np.ndarray]) -> None:
        self._structure, self._found, self._roots, self._crossproducts = structure, found, roots, crossproducts
        self._transposed, self._prior = _transposed(roots), structure.prior_at(found.coefficients)
        self._shapes = {
            term: _Shape.of(term, place, found)
            for place, term in structure.shaped(self._prior.terms)
            if is_linked(term)
        }
        self._of_z = structure.prior_slopes(found.coefficients, found.z)

    def _d_inverse(self, d_coefficients: np.ndarray, d_roots: Roots, *d_crossproducts: list[np.ndarray]) -> np.ndarray:
        roots, sums, prior = self._roots, self._crossproducts, self._prior
        d_products = [
            shape.of_products * d_coefficients[shape.place] if (shape := self._shapes.get(term)) else 0 * products
            for term, products in zip(prior.fields, prior.products, strict=True)
        ]
        parts = (d_roots, sums, roots), (roots, sums, d_roots), *((roots, one, roots) for one in d_crossproducts)
        return self._found.factor.inverse_move(self._structure.precision.flat(d_products, *parts))

    def _d_determinant(self, d_roots: Roots, d_inverse: np.ndarray, *d_crossproducts: list[np.ndarray]) -> np.ndarray:
        """Of the slopes of half its logarithm in the roots, with W held."""
        roots, sums, inverse = self._roots, self._crossproducts, self._found.factor.inverse
        parts = (sums, d_roots, inverse), (sums, roots, d_inverse), *((one, roots, inverse) for one in d_crossproducts)
        return _total(*(self._structure.precision.root_slopes(*part) for part in parts))

    def _d_shape_slopes(
        self, d_coefficients: np.ndarray, d_inverse: np.ndarray, d_z: np.ndarray, left: np.ndarray, d_left: np.ndarray
    ) -> np.ndarray:
        """Those are the slopes of half of log det Q, less half its trace with H's inverse, and less left @ Q @ z."""
        found, precision, slopes = self._found, self._structure.precision, np.zeros(len(d_coefficients))
        for term, (rows, columns) in zip(self._prior.fields, self._prior.pairs, strict=True):
            if not (shape := self._shapes.get(term)):
                continue
            weights = precision.at_field(term, found.factor.inverse) / 2 + left[rows] * found.z[columns]
            d_weights = precision.at_field(term, d_inverse) / 2 + d_left[rows] * found.z[columns]
            d_weights += left[rows] * d_z[columns]
            second = shape.bend - shape.bend_of_products @ weights
            slopes[shape.place] = second * d_coefficients[shape.place] - shape.of_products @ d_weights
        return slopes


class _Laplace(_SecondOrder):
    """For any row function."""

    def __init__(self, structure: Structure, found: Integral) -> None:
        roots, factor, rows = found.roots, found.factor, structure.rows
        self._etas = structure.random_part(structure.scaled(roots, found.z), structure.fixed_part(found.coefficients))
        self._leverages = structure.precision.leverages((roots, factor.inverse, roots))
        self._weights = rows.expansion(self._etas, len(self._etas)).weights
        self._across = self._weights[: structure.with_effects]
        super().__init__(structure, found, roots, structure.precision.crossproducts(self._weights))
        self._shift = structure.random_part(structure.scaled(roots, found.adjoint))
        self._of_adjoint = structure.prior_slopes(found.coefficients, found.adjoint)

    def along(self, d_coefficients: np.ndarray, d_roots: Roots) -> tuple[np.ndarray, np.ndarray]:
        structure, roots, found = self._structure, self._roots, self._found
        z, adjoint, pull, adjusted_pull = found.z, found.adjoint, found.pull, found.adjusted_pull
        precision, factor, scaled = structure.precision, found.factor, structure.scaled

        def solved(held: np.ndarray, d_held: np.ndarray, of_prior: dict[int, np.ndarray]) -> np.ndarray:
            """The move of the x for which Λ' held = Q x, if `held` also falls by Z'WZΛ times that move."""
            right = scaled(_transposed(d_roots), held) + scaled(self._transposed, d_held)
            return factor.solve(right - _along(of_prior, d_coefficients))

        def d_scores_of(d_etas: np.ndarray) -> np.ndarray:
            return -np.einsum("ekn,kn->en", self._weights, d_etas)

        def through_weights(effects: np.ndarray) -> np.ndarray:
            return np.einsum("ekn,en->kn", self._across, structure.random_part(effects))

        d_etas = np.array([one.columns.times(d_coefficients[one.places]) for one in structure.predictors])
        d_scores = d_scores_of(structure.random_part(scaled(d_roots, z), onto=d_etas))
        d_z = solved(pull, structure.effect_slopes(d_scores), self._of_z)
        d_scores = d_scores_of(structure.random_part(scaled(roots, d_z), onto=d_etas))
        d_pull = structure.effect_slopes(d_scores)

        d_of_determinant, d_weights = structure.rows.fourth_order(self._etas, self._leverages, d_etas)
        d_crossproducts = precision.crossproducts(d_weights)
        d_inverse, inverse = self._d_inverse(d_coefficients, d_roots, d_crossproducts), factor.inverse
        d_leverages = precision.leverages(
            (d_roots, inverse, roots), (roots, d_inverse, roots), (roots, inverse, d_roots)
        )
        d_scores -= d_of_determinant + structure.rows.third_order(self._etas, d_leverages)[1]

        d_scores -= np.einsum("ekn,en->kn", d_weights, self._shift) + through_weights(scaled(d_roots, adjoint))
        d_adjoint = solved(adjusted_pull - pull, structure.effect_slopes(d_scores) - d_pull, self._of_adjoint)
        d_scores -= through_weights(scaled(roots, d_adjoint))

        pairs = (structure.effect_slopes(d_scores), z), (adjusted_pull, d_z), (d_pull, adjoint), (pull, d_adjoint)
        of_roots = _total(*(outer(structure, *pair) for pair in pairs))
        of_shapes = self._d_shape_slopes(d_coefficients, d_inverse, d_z, z / 2 + adjoint, d_z / 2 + d_adjoint)
        of_roots -= self._d_determinant(d_roots, d_inverse, d_crossproducts)
        slopes = np.append(structure.coefficient_slopes(d_scores) + of_shapes, of_roots)
        return slopes, np.append(d_coefficients, _total(d_roots))


class _Profiled(_SecondOrder):
    """For a normal outcome, whose coefficients and sigma follow the move. Its roots are in units of sigma."""

    def __init__(self, structure: Structure, found: Integral, integrator: NormalIntegrator) -> None:
        super().__init__(structure, found, [root / found.unit for root in found.roots], integrator.crossproducts)
        self._freedom, self._pull = integrator.freedom, found.pull * found.unit
        self._solves = 1 + integrator.refinements(self._roots)
        self._across = structure.scaled(self._transposed, integrator.across[:, :-1])
        self._solved_across = found.factor.solve(self._across)
        self._basis = found.spread[structure.predictors[0].places, :-1] / found.unit

    def along(self, d_coefficients: np.ndarray, d_roots: Roots) -> tuple[np.ndarray, np.ndarray]:
        structure, found, pull, z = self._structure, self._found, self._pull, self._found.z
        (mean, _), weights, scaled = structure.predictors, structure.rows.data[0], structure.scaled
        d_u, d_prior = scaled(d_roots, z), _along(self._of_z, d_coefficients)
        d_z, d_mean, d_scores = np.zeros(len(z)), np.zeros(len(self._basis)), -weights * (mean.design @ d_u)
        right = scaled(_transposed(d_roots), pull) - d_prior
        for _ in range(self._solves):
            of_rows = scaled(self._transposed, structure.effect_slopes(d_scores[None]))
            step = found.factor.solve(right + of_rows - self._prior.times(d_z))
            shift = self._basis @ ((mean.columns.sums(d_scores) - step @ self._across) @ self._basis)
            step -= self._solved_across @ shift
            d_scores -= weights * (mean.columns.times(shift) + mean.design @ scaled(self._roots, step))
            d_z, d_mean = d_z + step, d_mean + shift
        d_pull = structure.effect_slopes(d_scores[None])
        d_log_sigma = (np.sum(z * d_prior) / 2 - pull @ d_u) / self._freedom
        d_z, d_pull = d_z - d_log_sigma * z, d_pull - d_log_sigma * pull

        d_inverse = self._d_inverse(d_coefficients, d_roots)
        of_roots = _total(outer(structure, d_pull, z), outer(structure, pull, d_z))
        of_shapes = self._d_shape_slopes(d_coefficients, d_inverse, d_z, z / 2, d_z / 2)
        whole = np.append(d_coefficients, found.unit * _total(d_roots) + d_log_sigma * _total(found.roots))
        whole[mean.places], whole[structure.sigma_place] = found.unit * d_mean, d_log_sigma
        return np.append(of_shapes, of_roots - self._d_determinant(d_roots, d_inverse)), whole


def _along(slopes: dict[int, np.ndarray], d_coefficients: np.ndarray) -> np.ndarray | float:
    return sum((slope * d_coefficients[place] for place, slope in slopes.items()), 0.0)


def _transposed(roots: Roots) -> Roots:
    return [root.T for root in roots]


def _total(*parts: Roots) -> np.ndarray:
    """Their sum, with the roots' entries end to end."""
    return np.concatenate([np.zeros(0), *(np.add.reduce(own).ravel() for own in zip(*parts, strict=True))])
