"""The sites of one linear predictor, with default priors that are scaled to the data, and its value in a model."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ppl import distributions as dist
from ppl.formulas.correlations import Correlations, root_of
from ppl.formulas.design import Design, Encoded, Inputs, column_names
from ppl.formulas.encoding import Encoder, Piece
from ppl.formulas.parameters import Parameter, Parameters
from ppl.modelling.statements import assume

_WIDTH = 2.5  # of a coefficient's prior, in spreads of the outcome per spread of its column
_MOST_SCALAR_SITES = 50  # more would be slow to compile, so they share one


class Scale(NamedTuple):
    """Where a predictor is expected to lie, on its link scale."""

    centre: float = 0.0
    spread: float = 1.0


class Linear(NamedTuple):
    x: Any
    alpha: Any
    beta: Any

    def total(self) -> Any:
        return self.alpha + self.x @ self.beta if self.x.shape[1] else self.alpha


class Effects(NamedTuple):
    """A site whose entries are normal, with scales and correlations that are parameters."""

    name: str
    sd: Parameter
    cor: Parameter | None
    dim: str  # of the levels

    def value(self, levels: Any) -> Any:
        sd, dims = self.sd.value(), {self.dim: levels} | self.sd.dims
        if not self.cor:
            return assume(self.name, dist.Normal(0.0, sd), dims=dims)
        root = sd[:, None] * root_of(self.cor.value())
        return assume(self.name, dist.MultivariateNormal(np.zeros(len(root)), scale_tril=root), dims=dims)

    def __str__(self) -> str:
        return f"{self.name} ~ Normal(0, {self.sd.name})" + (f", with correlations {self.cor.name}" if self.cor else "")


class Predictor:
    """`prefix` starts the name of each site. Without `takes_intercept`, something else plays that part."""

    def __init__(
        self, design: Design, encoded: Encoded, scale: Scale, sites: Parameters, prefix: str, takes_intercept: bool
    ) -> None:
        self._sites, self._prefix, self._groups, fixed = sites, prefix, design.groups, design.fixed
        spread = scale.spread if fixed.has_intercept else float(np.hypot(*scale))
        pieces = [Piece(p.matrix[:, :1]) if s else p for p, s in zip(encoded.fixed, fixed.is_smooth, strict=True)]
        of_intercept, widths = _widths(pieces, _WIDTH * spread)
        self.intercept_prior, self._intercept = dist.Normal(scale.centre, of_intercept), None
        if fixed.has_intercept and takes_intercept:
            self._intercept = sites.add(sites.claim(f"{prefix}Intercept"), self.intercept_prior, {})
        self._coefficients, self._places = self._coefficient_sites(fixed, widths)
        self._curves = {
            j: (self._effects(name, dist.Exponential(1 / scale.spread), None), range(1, len(fixed.labels[j] or [])))
            for j, name in enumerate(fixed.names)
            if fixed.is_smooth[j]
        }
        self._by_group = [
            self._group_effects(":".join(by), correlated, slopes, pieces, scale.spread)
            for (by, correlated), slopes, pieces in zip(design.groups, design.slopes, encoded.slopes, strict=True)
        ]
        self._has_intercepts = [slopes.has_intercept for slopes in design.slopes]
        self.effects = [effects for effects, _ in self._curves.values()] + self._by_group
        del self._sites

    def _coefficient_sites(self, fixed: Encoder, widths: list[np.ndarray]) -> tuple[list[Parameter], dict[int, Any]]:
        """A site for each term; and for each term, its site's number and its place there."""
        sites, parameters, places = self._sites, [], dict[int, Any]()
        terms = [self._prefix + name for name in fixed.names]
        shared = [j for j, term in enumerate(terms) if not fixed.labels[j] and not sites.is_given(term)]
        if len(shared) > _MOST_SCALAR_SITES:
            name, prior = sites.claim(f"{self._prefix}beta"), dist.Normal(0.0, np.hstack([widths[j] for j in shared]))
            parameters.append(sites.add(name, prior, {sites.claim(f"{name}_term"): [fixed.names[j] for j in shared]}))
            places |= {j: (0, slice(at, at + 1)) for at, j in enumerate(shared)}
        for j, term in enumerate(terms):
            if j not in places:
                name, labels = sites.claim(term, f"b_{term}"), None if fixed.is_smooth[j] else fixed.labels[j]
                dims = {sites.claim(f"{name}_level"): labels} if labels else {}
                places[j] = (len(parameters), slice(None))
                parameters.append(sites.add(name, dist.Normal(0.0, widths[j] if labels else widths[j][0]), dims, term))
        return parameters, places

    def _group_effects(self, by: str, correlated: bool, slopes: Encoder, pieces: list[Piece], spread: float) -> Effects:
        of_intercept, widths = _widths(pieces, spread)
        names, means = column_names(slopes), np.hstack([[of_intercept] * slopes.has_intercept, *widths])
        if not pieces:
            return self._effects(by, dist.Exponential(1 / means[0]), None)
        return self._effects(by, dist.Exponential(1 / means), names, correlated and len(names) > 1)

    def _effects(self, by: str, sd_prior: Any, names: list[str] | None, correlated: bool = False) -> Effects:
        sites, stem, cor = self._sites, self._prefix + by, None
        dims = {sites.claim(f"{stem}_effect"): names} if names else {}
        sd = sites.add(sites.claim(f"sd_{stem}"), sd_prior, dims)
        if names and correlated:
            pairs = [f"{first}, {second}" for i, second in enumerate(names) for first in names[:i]]
            prior = Correlations(dist.LKJCholesky(len(names), 2.0, validate_args=False))
            cor = sites.add(sites.claim(f"cor_{stem}"), prior, {sites.claim(f"{stem}_pair"): pairs})
        return Effects(sites.claim(f"r_{stem}"), sd, cor, sites.claim(stem, f"{stem}_level"))

    def __call__(self, inputs: Inputs, groups: dict[str, Any]) -> Linear:
        alpha = self._intercept.value() if self._intercept else 0.0
        values = [jnp.atleast_1d(parameter.value()) for parameter in self._coefficients]
        by_term = {j: values[number][place] for j, (number, place) in self._places.items()}
        for j, (effects, curves) in self._curves.items():
            by_term[j] = jnp.concatenate([by_term[j], effects.value(curves)])
        x, *tables = inputs.blocks
        beta, *others = (jnp.concatenate([np.zeros(0), *(by_term[j] for j in b.terms)]) for b in inputs.blocks)
        for table, coefficients in zip(tables, others, strict=True):
            alpha += (table.matrix @ coefficients)[table.codes]
        own = [groups[":".join(by)] for by, _ in self._groups]
        # Coarsest first, so that the sampler can let a nested factor's effects follow.
        for j, group in sorted(enumerate(own), key=lambda item: len(item[1].cat.categories)):
            u = self._by_group[j].value(group.cat.categories)
            if has_intercept := self._has_intercepts[j]:
                alpha += u[group, 0] if inputs.slopes[j] else u[group]
            for column, slope in enumerate(inputs.slopes[j], has_intercept):
                alpha += u[group, column] * slope
        return Linear(x.matrix, alpha + inputs.offset if np.ndim(inputs.offset) else alpha, beta)


def _widths(pieces: list[Piece], spread: float) -> tuple[float, list[np.ndarray]]:
    """Of the intercept and of each coefficient, if a typical change in any column moves the predictor by `spread`.

    For a column of zeros and ones that change is 1. The intercept must be able to offset the columns' means.
    """
    means, widths = [], []
    for piece in pieces:
        matrix = piece.matrix
        means.append(mean := piece.mean_of(matrix))
        is_dense = isinstance(matrix, np.ndarray)
        sd = matrix.std(0) if is_dense else np.sqrt(np.maximum(piece.mean_of(matrix * matrix) - mean**2, 0))
        is_binary = piece.mean_of(abs(matrix * matrix - matrix)) == 0
        widths.append(spread / np.where(is_binary, 1.0, np.where(sd > 0, sd, abs(mean))))
    return float(np.linalg.norm(np.hstack([spread, *map(np.multiply, means, widths)]))), widths
