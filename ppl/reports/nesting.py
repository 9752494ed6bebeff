"""Whether one model is a special case of another."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import scipy.sparse as sp

from ppl.formulas.columns import DataSource
from ppl.formulas.encoding import with_constant
from ppl.formulas.latent.base import Latent
from ppl.formulas.predictor import Predictor
from ppl.formulas.regression import RegressionModel
from ppl.inference.fitted import Fitted
from ppl.modelling.fingerprints import fingerprints_in
from ppl.structure.columns import whitening

# "boundary" where the smaller model has a scale, or the like, at the end of its range.
Nesting = Literal["no", "inside", "boundary"]

_LEFT_OVER = 1e-7  # of a column's length
_LIMITS = {"negative_binomial": "poisson", "student_t": "normal"}  # as phi or df grows


class _Group(NamedTuple):
    codes: np.ndarray  # in the order of their first appearance, so that labels do not matter
    slopes: sp.csr_array
    is_correlated: bool


class PredictorColumns(NamedTuple):
    """One predictor, in the model's rows."""

    fixed: sp.csr_array
    offset: np.ndarray
    smooths: list[sp.csr_array]  # the columns under each scale
    groups: list[_Group]
    latent: Sequence[Latent] = ()


def nesting(small: Fitted, large: Fitted) -> Nesting:
    """Both are modes of the same outcomes."""
    if any(name not in small.given or not np.array_equal(small.given[name], one) for name, one in large.given.items()):
        return "no"
    if isinstance(small.model, RegressionModel) and isinstance(large.model, RegressionModel):
        found = list(_of_formulas(small.model, large.model))
        found += ["no"] * bool(large.given and small.model.function is not large.model.function)
    else:
        is_same = small.model.function is large.model.function
        found = ["inside" if is_same and _data_of(small) == _data_of(large) else "no"]
    assert large.mode
    mode = large.mode._uncertainty()
    if isinstance(large.model, RegressionModel):  # a prior's bounds may shut the smaller model out
        own = [mode.places[name] for name in mode.places if name not in large.outline["roles"]]
        found += ["no"] * bool(np.isfinite(mode.bounds[:, np.concatenate([np.zeros(0, int), *own])]).any())
    for name in (small.given.keys() - large.given.keys()) & mode.places.keys():
        is_effect = name in large.mode.marginalized
        if is_effect or (np.ravel(small.given[name]) == mode.bounds[:, mode.places[name]]).any():
            found.append("boundary")
    return "no" if "no" in found else "boundary" if "boundary" in found else "inside"


def _data_of(fitted: Fitted) -> list[object]:
    settings = {name: value for name, value in fitted.model.arguments.items() if np.isscalar(value) or value is None}
    return [settings, {path: own for path, own in fingerprints_in(fitted.model).items() if not path.startswith("fix[")}]


def _of_formulas(small: RegressionModel, large: RegressionModel) -> Iterator[Nesting]:
    recipes = small.function, large.function
    if len({(one.curve and one.curve.text, one.outcome.link) for one in recipes}) > 1:
        yield "no"
        return
    if (tied := small.function.residuals) and not ((other := large.function.residuals) and other.call == tied.call):
        yield "no"
    elif not tied and (other := large.function.residuals) and not other.clock.is_discrete:
        yield "boundary"
    families = [one.function.outcome.family for one in (small, large)]
    if families[0] != families[1]:
        plain = families[1].removeprefix("zero_inflated_")
        if families[0] not in (plain, _at_limit(plain), _at_limit(families[1])):
            yield "no"
            return
        yield "boundary"
    ours, theirs = predictor_columns(small), predictor_columns(large)
    rows = len(small._frame)
    constant = PredictorColumns(with_constant([], rows), np.zeros(rows), [], [])
    for name in {*ours, *small.function.constants} - {"cuts"}:
        yield from _of_predictors(ours.get(name, constant), theirs.get(name, constant))


def _at_limit(family: str) -> str:
    return next((family.removesuffix(name) + limit for name, limit in _LIMITS.items() if family.endswith(name)), family)


def predictor_columns(model: RegressionModel) -> Mapping[str, PredictorColumns]:
    source, recipe = DataSource(model._frame), model.function
    groups = {name: np.asarray(group.cat.codes.factorize()[0]) for name, group in recipe.groups(source).items()}

    def of(predictor: Predictor) -> PredictorColumns:
        design, own = predictor.design, []
        pieces = design.fixed.pieces(source)
        for (by, is_correlated), slopes in zip(design.groups, design.slopes, strict=True):
            own.append(_Group(groups[":".join(by)], slopes.matrix(source), is_correlated))
        fixed = with_constant(design.fixed.unpenalised(pieces), source.rows)
        smooths = [
            sp.csr_array(pieces[j].matrix[:, smooth.unpenalised + np.flatnonzero(smooth.scale_of == scale)])
            for j, smooth in design.fixed.smooths.items()
            for scale in np.unique(smooth.scale_of)
        ]
        trends = [one.term.placed(source) for one in predictor.latent if one.coefficients]
        lines = [sp.csr_array((one.values[0], (np.arange(source.rows), one.codes))) for one in trends]
        fixed = sp.hstack([fixed[:, 1 - design.fixed.has_intercept :], *lines], "csr")
        offset = design.offset(source) + np.zeros(source.rows)
        latent = [one.term for one in predictor.latent if not one.coefficients]
        return PredictorColumns(fixed, offset, smooths, own, latent)

    return {name or "mean": of(own[0]) for name, own in recipe.by_formula.items()}


def _of_predictors(small: PredictorColumns, large: PredictorColumns) -> Iterator[Nesting]:
    if not spans(large.fixed, sp.hstack([small.fixed, sp.csr_array(np.c_[small.offset - large.offset])], "csr")):
        yield "no"
    if not all(any(_are_equal(one, other) for other in large.smooths) for one in small.smooths):
        yield "no"
    ours, theirs = ([term.learnt for term in one.latent] for one in (small, large))
    if any(one not in theirs for one in ours):
        yield "no"
    for term in (term for term in large.latent if term.learnt not in ours):
        # A correlation or a share means nothing once its term has vanished, and then no chi-squared holds.
        yield "no" if term.shape or term.call.kind == "mo" else "boundary"
    for group in small.groups:
        others = [other for other in large.groups if np.array_equal(group.codes, other.codes)]
        columns = list(group.slopes.T.toarray())
        is_independent = len(columns) == 1 or not group.is_correlated
        for part in [sp.csr_array(np.c_[column]) for column in columns] if is_independent else [group.slopes]:
            if not any(spans(own, part) for other in others for own in _free_parts(other)):
                yield "no"
    scales = [len(one.smooths) + sum(group.slopes.shape[1] for group in one.groups) for one in (small, large)]
    if scales[0] < scales[1]:
        yield "boundary"


def _free_parts(group: _Group) -> list[sp.csr_array]:
    """The sets of columns whose effects may have any covariance."""
    return [group.slopes] if group.is_correlated else [group.slopes[:, [j]] for j in range(group.slopes.shape[1])]


def _are_equal(one: sp.csr_array, other: sp.csr_array) -> bool:
    return one.shape == other.shape and bool(abs(one - other).max() <= _LEFT_OVER * abs(one).max())


def spans(basis: sp.csr_array, columns: sp.csr_array) -> bool:
    """Whether the columns lie in the basis' span. Two combinations in general position stand for all of them."""
    basis, columns = (_conditioned(matrix, centre=_has_constant(basis)) for matrix in (basis, columns))
    left = columns @ np.random.default_rng(0).standard_normal((columns.shape[1], 2))
    root = whitening((basis.T @ basis).toarray())[0]
    for _ in range(3):  # refinement wins back the digits that the normal equations lose
        left -= basis @ (root @ (root.T @ (basis.T @ left)))
    return bool(np.linalg.norm(left) < _LEFT_OVER * max(columns.shape[1], 1))


def _has_constant(matrix: sp.csr_array) -> bool:
    return bool(matrix.shape[1] and (matrix[:, [0]].toarray() == 1).all())


def _conditioned(matrix: sp.csr_array, centre: bool) -> sp.csr_array:
    """With columns of length 1. Beside a constant, full ones are centred, so that a time stamp is told from it."""
    matrix = sp.csc_array(matrix, copy=True)
    for j in np.flatnonzero(np.diff(matrix.indptr) == matrix.shape[0]) if centre else ():
        if np.ptp(own := matrix.data[matrix.indptr[j] : matrix.indptr[j + 1]]):
            own -= own.mean()
    lengths = np.sqrt((matrix * matrix).sum(0))
    return sp.csr_array(matrix * (1 / np.where(lengths > 0, lengths, 1)))
