"""Make a `Structure` of its statement: check that each parameter has one part, and condition the columns."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from ppl.ad import ADType
from ppl.distributions.families.normal import NormalGLM
from ppl.errors import BackendError
from ppl.ocl.one_row import require_one_row
from ppl.structure.columns import ModelMatrix
from ppl.structure.fields.graphs import Convolution
from ppl.structure.fields.term import ConvolutionTerm, FieldTerm
from ppl.structure.link_start import with_valid_start
from ppl.structure.rows import RowFunction, RowSignature
from ppl.structure.statement import MOST_COEFFICIENTS, StatedTerm, Statement, UnreadableError, joined, require
from ppl.structure.structure import LinearPredictor, Structure
from ppl.structure.terms import DesignBlock, Term
from ppl.structure.trace import GAUSSIAN

_COLLINEAR = 1e-13


def assembled(statement: Statement, bounds: np.ndarray, adtype: ADType) -> Structure:
    """Raises `UnreadableError` if the model has another form. `bounds` has each value's lower and upper bound."""
    order = _order(statement)
    terms, blocks = _terms(statement, order)
    require(blocks or not terms)
    shaped = [term for term in terms if isinstance(term, FieldTerm) and term.searches_shape]
    entries = np.unique(joined([one.entries for one in statement.predictors]))
    require(len(entries) <= MOST_COEFFICIENTS)
    change = np.eye(len(entries) + len(shaped))
    predictors = _predictors(
        statement, order, entries, change, [_design(statement, terms, blocks, i) for i in range(len(order))]
    )

    effects = statement.reported.entries
    parts = np.bincount(
        joined([entries, effects, *(term.parameters for term in terms)]), minlength=len(statement.is_log)
    )
    require(parts.max() == 1 and not statement.is_log[effects].any())
    entries = joined([entries, *(term.shape_entry for term in shaped)])

    signature = RowSignature(
        statement.formula, tuple(statement.predictors[i][:2] for i in order), tuple(statement.data)
    )
    _require_one_row(signature)
    backend = None if statement.backend in ("auto", "jax") else statement.backend
    correlations = {term.correlation.site for term in terms if term.correlation}
    supports = {name: support for name, support in statement.supports.items() if name not in correlations}
    ordered = [statement.places[name] for name, support in supports.items() if support == "ordered"]
    is_known = {*statement.reported.of_values.indices} <= {*entries}
    is_gaussian = statement.formula in GAUSSIAN and signature.predictors[0] == ("eta", "identity")
    is_gaussian &= all(link == "exp" for _, link in signature.predictors[1:]) and not any(b.predictor for b in blocks)
    has_noise = is_gaussian and _has_one_sigma(predictors)
    are_estimated = all(term.is_flat or len(term.scales) for term in terms)
    structure = Structure(
        predictors=predictors,
        terms=terms,
        blocks=blocks,
        rows=RowFunction(signature, np.array([statement.weights, *statement.data.values()]), adtype, backend),
        row_of=statement.row_of,
        entries=entries,
        change=change,
        is_log=statement.is_log[entries],
        reported=statement.reported,
        places=statement.places,
        start=_start(statement.is_log, bounds, shaped, ordered),
        ordered=ordered,
        is_whole=is_known and bool(parts.all()) and {*supports.values()} <= {"box", "ordered"},
        is_concave=statement.is_concave,
        is_gaussian=is_gaussian,
        has_noise=has_noise,
        is_normal=has_noise and statement.formula == NormalGLM.formula and are_estimated and not backend,
        in_kernel=bool(backend),
    )
    return with_valid_start(structure)


def _order(statement: Statement) -> list[int]:
    """Of the predictors: those with effects first, unless they are the entries of a vector."""
    moving = {slot.predictor for term in statement.terms for slot in term.slots}
    is_vector = sum(one.name == "eta" for one in statement.predictors) > 1
    return sorted(range(len(statement.predictors)), key=lambda number: not (is_vector or number in moving))


def _terms(statement: Statement, order: list[int]) -> tuple[list[Term], list[DesignBlock]]:
    terms, blocks = list[Term](), list[DesignBlock]()
    for own in statement.terms:
        change, start = _orthonormalising(own, len(statement.weights)), terms[-1].place.stop if terms else 0
        for predictor, codes, values in sorted(own.slots, key=lambda slot: order.index(slot.predictor)):
            blocks.append(DesignBlock(len(terms), order.index(predictor), codes, np.dot(values, change)))
        terms.append(_term(own, slice(start, start + own.entries.size), change))
    return terms, blocks


def _orthonormalising(term: StatedTerm, rows: int) -> np.ndarray:
    """The change of its columns. Those of effects that share one scale can only be rescaled together."""
    width = term.entries.shape[1]
    values = np.vstack([np.zeros((0, width)), *(slot.values for slot in term.slots)]) / np.sqrt(rows)
    if (term.correlation or term.is_flat) and len(values) >= width:
        root = np.linalg.qr(values, "r")
        if (abs(root.diagonal()) > _COLLINEAR * np.linalg.norm(values, axis=0)).all():
            return np.linalg.inv(root * np.sign(root.diagonal())[:, None])
        require(not term.is_flat)
    return np.eye(width) / (np.linalg.norm(values) or 1)


def _term(own: StatedTerm, place: slice, change: np.ndarray) -> Term:
    if not own.field:
        return Term(own.entries, place, change, own.scales, own.correlation, own.is_flat, own.is_basis)
    field, scale, shape = own.field
    is_convolution = isinstance(field, Convolution) and bool(shape.entry.size)
    require(len(own.entries) == field.levels and (scale.entry.size or not is_convolution))
    return (ConvolutionTerm if is_convolution else FieldTerm)(
        *(own.entries, place, change, own.scales),
        field=field,
        shape=(field.starts or [0.5])[0] if shape.entry.size else shape.known,
        shape_entry=shape.entry,
        known_scale=scale.known,
    )


def _design(statement: Statement, terms: list[Term], blocks: list[DesignBlock], predictor: int) -> sp.csr_array:
    """Z."""
    rows, own = len(statement.weights), [(block, terms[block.term]) for block in blocks if block.predictor == predictor]
    columns = [
        term.place.start + block.codes.clip(0)[:, None] * term.width + np.arange(term.width) for block, term in own
    ]
    values = np.hstack([np.zeros((rows, 0)), *(block.values for block, _ in own)])
    arrays = values.ravel(), np.hstack([np.zeros((rows, 0), int), *columns]).ravel()
    return sp.csr_array((*arrays, np.arange(rows + 1) * values.shape[1]), (rows, len(statement.reported.entries)))


def _predictors(
    statement: Statement, order: list[int], entries: np.ndarray, change: np.ndarray, designs: list[sp.csr_array]
) -> list[LinearPredictor]:
    """Writes into `change` how their columns were conditioned. One that shares a coefficient stays as it is."""
    uses = np.bincount(joined([one.entries for one in statement.predictors]), minlength=len(statement.is_log))
    require(uses[statement.is_log].max(initial=1) == 1)
    predictors = []
    for (name, _, offset, own, columns), design in zip((statement.predictors[i] for i in order), designs, strict=True):
        places = np.searchsorted(entries, own)
        if (uses[own] == 1).all() and name not in statement.by_class:
            block = places[:, None], places
            if name == "eta" and statement.cuts.size:  # those are its intercepts, so they take up the columns' means
                means, cuts = np.zeros(columns.count), np.searchsorted(entries, statement.cuts)
                means[columns.sparse.shape[1] :] = centre = columns.dense.mean(0)
                columns, change[block] = ModelMatrix(columns.sparse, columns.dense - centre).conditioned()
                change[cuts[:, None], places] = means @ change[block]
            else:
                columns, change[block] = columns.conditioned()
        predictors.append(LinearPredictor(name, offset, columns, places, design))
    return predictors


def _require_one_row(signature: RowSignature) -> None:
    if signature.formula.is_built_in:
        return
    names = [*signature.data, *(name for name, _ in signature.predictors)]
    try:
        require_one_row(signature.formula.row, {name: (names.count(name),) * (names.count(name) > 1) for name in names})
    except BackendError:  # a user's family that is written for whole columns
        raise UnreadableError from None


def _start(is_log: np.ndarray, bounds: np.ndarray, shaped: list[FieldTerm], ordered: Sequence[slice]) -> np.ndarray:
    start = is_log.astype(float)
    start[bounds[1] == 1] /= 2
    for term in shaped:
        start[term.shape_entry] = term.shape
    for place in ordered:
        steps = np.arange(place.stop - place.start)
        start[place] = 4 * (steps - steps.mean()) / len(steps)
    return start


def _has_one_sigma(predictors: list[LinearPredictor]) -> bool:
    if [one.name for one in predictors] != ["eta", "sigma"]:
        return False
    mean, sigma = predictors
    is_shared = sigma.columns.count == 1 == sigma.columns.dense.shape[1] and (sigma.columns.dense == 1).all()
    return bool(is_shared and not (sigma.offset.any() or sigma.places[0] in mean.places))
