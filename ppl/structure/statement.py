"""A structure in the model's own columns and units: as a formula states it, or as it is read from a trace."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import scipy.sparse as sp

from ppl.ad import ADType
from ppl.contexts.site import Site
from ppl.distributions.glm.formula import Formula
from ppl.modelling.model import Correlated
from ppl.ocl.selection import Backend
from ppl.structure.columns import ModelMatrix
from ppl.structure.fields.base import Field
from ppl.structure.structure import Reported
from ppl.structure.terms import Correlation

MOST_COEFFICIENTS = 2000  # their curvature is a dense matrix
MOST_SCALES = 30  # of uncorrelated terms; each two terms have a block of Z'WZ

_WIDEST, _MOST_DENSE = 2000, 1 << 28  # columns and entries of a term whose design is a dense matrix
_DENSE_SHARE = 0.7  # of the rows; a column that fewer have cannot be nearly a constant


class UnreadableError(Exception):
    """The model has another form."""


def require(is_plain: object) -> None:
    if not is_plain:
        raise UnreadableError


def require_room_for_basis(rows: int, width: int) -> None:
    require(width <= _WIDEST and rows * width <= _MOST_DENSE)


class Integration(NamedTuple):
    """What a routine asks for."""

    sites: Sequence[str]  # to integrate out under their priors
    flat: Sequence[str]  # and with none
    correlated: Mapping[str, Correlated]  # the covariances that the model states
    has_priors: bool  # whether those of the other sites count
    adtype: ADType


class Slot(NamedTuple):
    """A row adds `values[row] @ u[codes[row]]` to a predictor. A code of -1 adds nothing."""

    predictor: int
    codes: np.ndarray
    values: np.ndarray


class FieldArgument(NamedTuple):
    """Of a field: the one entry that it is, or else its known value."""

    entry: np.ndarray
    known: float


class StatedTerm(NamedTuple):
    """As a `Term`, with its design."""

    entries: np.ndarray
    scales: np.ndarray
    slots: Sequence[Slot]
    correlation: Correlation | None = None
    is_flat: bool = False
    is_basis: bool = False
    field: tuple[Field, FieldArgument, FieldArgument] | None = None  # with its scale and shape


class StatedPredictor(NamedTuple):
    """Without its effects. `entries` are those of its columns' coefficients."""

    name: str  # of the row function's argument
    link: str
    offset: np.ndarray
    entries: np.ndarray
    columns: ModelMatrix


class Statement(NamedTuple):
    """Its fields mean what a `Structure`'s do. Rows of weight 0 are left out."""

    places: Mapping[str, slice]
    predictors: Sequence[StatedPredictor]
    terms: Sequence[StatedTerm]
    reported: Reported
    formula: Formula
    data: Mapping[str, np.ndarray]  # the row function's other arguments
    weights: np.ndarray
    row_of: np.ndarray
    is_log: np.ndarray  # for each value
    supports: Mapping[str, str]  # by site: "box", "ordered", "factor" of a correlation matrix, or "other"
    is_concave: bool
    backend: Backend
    by_class: Sequence[str] = ()  # the predictors in which the outcome looks a value up
    cuts: np.ndarray = np.zeros(0, int)  # their entries, if those serve as the mean's intercepts


class StatedModel(Protocol):
    """The sites and the structure of a model that knows them without being run."""

    sites: list[Site]  # in a run's order: parameters with their supports and dims, and then the outcome
    formula: Formula

    def can_integrate(self, integration: Integration) -> bool: ...

    def statement(self, integration: Integration, backend: Backend) -> Statement:
        """Raises `UnreadableError` if it is too large."""

    def describe(self) -> str:
        """How its rows are stored."""


@runtime_checkable
class MayState(Protocol):
    """A kind of model that may know them."""

    def _stated(self) -> StatedModel | None: ...


def is_dense(matrix: sp.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """For each column: whether to store it densely, and whether it has any entry."""
    counts = np.bincount(matrix.indices, minlength=matrix.shape[1])
    return counts > _DENSE_SHARE * matrix.shape[0], counts > 0


def entries_of(terms: Sequence[StatedTerm]) -> np.ndarray:
    return joined([term.entries for term in terms])


def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, int), *(array.ravel() for array in arrays)])
