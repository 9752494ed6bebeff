"""Standard errors from the scores of independent clusters of rows."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy.sparse as sp
from jax.typing import ArrayLike

from ppl.ad.higher import tangents
from ppl.data.labels import origin_of
from ppl.data.snapshot import without_index
from ppl.density.target import Target
from ppl.distributions import validity
from ppl.distributions.weights import weighted
from ppl.errors import DataError, ModelError, OptionError
from ppl.inference.marginal.sites import structure_of
from ppl.inference.modes.result import Estimates
from ppl.inference.summary.uncertainty import picking
from ppl.messages.wording import listing, suggest
from ppl.modelling.evaluation import FromValues
from ppl.modelling.model import data_of
from ppl.structure.structure import Structure


class Clusters:
    """Checks all that it can before the search begins."""

    def __init__(self, target: Target, cluster: str | ArrayLike) -> None:
        layout, self._target = target.layout, target
        rows = {np.shape(y)[:1] for y in layout.observed.values()}
        if target.is_remote or layout.of_kind("factor") or len(rows) != 1 or rows == {()} or layout.has_kink:
            raise OptionError(
                "cluster= needs a smooth likelihood whose observe statements all have the same rows, with no factor, "
                "and with the data in this process. For any other, use a bootstrap."
            )
        if layout.of_kind("summed"):
            raise OptionError("cluster= does not apply to a model with sum_out. Use a bootstrap of the clusters.")
        if any(one.ties_rows for one in layout.likelihoods.values()):
            raise OptionError("cluster= and residuals= both allow for correlated rows. Use one of them.")
        ((count,),) = rows
        labels = _labels(target, cluster, count)
        counts = np.zeros(count, bool)  # a row of weight 0 is as good as absent
        for y, one in zip(layout.observed.values(), layout.likelihoods.values(), strict=True):
            shape = np.shape(y) if np.ndim(one.weights) == np.ndim(y) else (count,)
            counts |= np.broadcast_to(one.weights, shape).reshape(count, -1).any(axis=1)
        self._codes = np.zeros(count, int)
        self._codes[counts], self._names = pd.factorize(labels[counts])
        self.count = len(self._names)
        if self.count < 2:
            raise DataError("cluster has only one level, and sandwich errors need many: 30 or more is usual.")
        if target.integrated:
            self._require_nested(structure_of(target))

    def _shares(self, structure: Structure) -> sp.csr_array:
        """Of each row's weight, by cluster. Equal outcomes are merged into one row, whichever their clusters."""
        (likelihood,) = self._target.layout.likelihoods.values()
        own = np.flatnonzero(weights := np.broadcast_to(likelihood.weights, likelihood.shape).ravel())
        rows, codes = structure.row_of[own], self._codes[own // (weights.size // len(self._codes))]
        return sp.csr_array((weights[own] / structure.rows.data[0, rows], (rows, codes)))

    def _require_nested(self, structure: Structure | None) -> None:
        target = self._target
        if not structure:
            raise ModelError(
                f"cluster= cannot share the likelihood out among the clusters once {listing(target.integrated)} is "
                "integrated out, unless the model is a formula or a GLM with normal effects, under a compiled "
                "AutoReverse or AutoForward. Leave out cluster=, or the effects."
            )
        (rows, codes), names = self._shares(structure).tocoo().coords, np.array(target.layout.labels())
        for field in structure.fields:
            raise ModelError(
                f"cluster= cannot share the likelihood out among the clusters, since {names[field.entries[0, 0]]} is "
                "tied to the other effects of its term. Leave out cluster=, or that term."
            )
        for number, term in enumerate(structure.terms):
            blocks = [one for one in structure.blocks if one.term == number and not term.is_flat]
            used = [(one.codes[rows], ((one.codes >= 0) & one.values.any(axis=1))[rows]) for one in blocks]
            pairs = np.unique(
                np.concatenate([[], *(own[kept].astype(int) * self.count + codes[kept] for own, kept in used)])
            )
            levels, owners = np.divmod(pairs.astype(int), self.count)
            for i in np.flatnonzero(np.diff(levels) == 0)[:1]:
                first, second = self._names[owners[i : i + 2]].tolist()
                raise ModelError(
                    f"The clusters cut across the effect {names[term.entries[levels[i], 0]]}, whose rows are in both "
                    f"{first!r} and {second!r}, so they are not independent. Cluster by that group or by a coarser "
                    "one, or take the term out. For a smooth, use bs()."
                )

    def sandwiched(
        self, found: Estimates, spread: np.ndarray, flat_moves: np.ndarray, following: np.ndarray
    ) -> np.ndarray:
        """`spread` is a root of the inverse of the information.

        Under REML its last columns are `flat_moves`, and each of the others has these shares of them: `following`.
        """
        if found.linearised and (structure := structure_of(self._target)):
            scores = found.linearised.scores(self._shares(structure), flat_moves)
            scores[:, : following.shape[1]] += scores[:, following.shape[1] :] @ following
        elif self._target.integrated:
            raise ModelError("cluster= cannot be used here, since these effects need quadrature. Leave it out.")
        else:
            scores = self._by_row(found.values, np.nan_to_num(spread))
        return spread @ np.linalg.qr(scores, "r").T * np.sqrt(self.count / (self.count - 1))

    def _by_row(self, values: np.ndarray, spread: np.ndarray) -> np.ndarray:
        target, rows = self._target, len(self._codes)

        def likelihoods(values: jax.Array) -> list[jax.Array]:
            evaluation = FromValues(target.layout.by_site(values))  # type: ignore[arg-type]
            sites = [
                one for one in target.run(evaluation, values, densities=False).sites.values() if one.kind == "observe"
            ]
            terms = (
                weighted(validity.pointwise_log_density(one.distribution, one.value), one.weights) for one in sites
            )
            return [sum((_by_first_axis(own, rows) for own in terms), jnp.zeros(rows))]

        scores = tangents(target.adtype, target.recorded("likelihoods", likelihoods, values), values, spread)
        return sp.csr_array(picking(self._codes, self.count).T) @ scores


def _by_first_axis(terms: jax.Array, rows: int) -> jax.Array:
    if terms.shape[:1] != (rows,):
        raise OptionError("cluster= needs a likelihood with a term for each row, but this one takes the rows jointly.")
    return terms.reshape(rows, -1).sum(1)


def _labels(target: Target, cluster: str | ArrayLike, count: int) -> pd.Index:
    columns = target.model._columns or _columns_in(target)
    if isinstance(cluster, str):
        if cluster == "row" and cluster in columns:
            raise OptionError(
                "cluster='row' is ambiguous, since the data have a column of that name. Pass data['row'] for it, or "
                "np.arange(len(data)) for a cluster of each row."
            )
        if cluster != "row" and cluster not in columns:
            raise OptionError(
                f"cluster is {cluster!r}, which is no column of the model's data.{suggest(cluster, [*columns, 'row'])} "
                "It may also be 'row', or an array with a label for each row."
            )
        cluster = np.arange(count) if cluster == "row" else columns[cluster]
    elif isinstance(cluster, pd.Series) and cluster.index.is_unique:  # pandas pairs rows by their labels
        own = next((one.index for one in columns.values() if isinstance(one, pd.Series) and len(one) == count), None)
        if own is not None and own.isin(cluster.index).all():
            cluster = cluster.reindex(own)
    labels = cluster if (converted := without_index(cluster)) is None else converted
    if np.shape(labels) != (count,):
        raise OptionError(
            f"cluster must have one label for each of the {count:,} rows, but has shape {np.shape(labels)}."
        )
    labels = pd.Index(labels if isinstance(labels, pd.Series | list) else np.asarray(labels))
    if labels.hasnans:
        raise DataError(f"cluster has no label in {labels.isna().sum():,} rows. Drop them, or fill them in.")
    return labels


def _columns_in(target: Target) -> Mapping[str, ArrayLike]:
    """The arguments that are vectors, and the columns of those that are tables."""
    columns: dict[str, ArrayLike] = {}
    for path, data in data_of(target.model):
        table = origin.pandas if (origin := origin_of(data)) else data
        if isinstance(table, pd.DataFrame):
            columns = {str(name): column for name, column in table.items()} | columns
        elif np.ndim(table) == 1:
            columns = {str(getattr(table, "name", None) or path): table} | columns | {path: table}
    return columns
