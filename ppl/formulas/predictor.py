"""The sites of one linear predictor, and its value in a model."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.typing import ArrayLike

from ppl.data.array import Array
from ppl.formulas.coefficients import Coefficients, Scale
from ppl.formulas.design import Inputs, ModelMatrices, Orthogonalised, column_names
from ppl.formulas.effects import Effects, typical_scales
from ppl.formulas.parameters import Parameter, Parameters
from ppl.modelling.outline import Penalties, Role


class Linear(NamedTuple):
    x: Array
    alpha: ArrayLike
    beta: Array
    at_means: ArrayLike = 0.0  # of the terms, where the predictor leaves the intercept to something else

    def total(self) -> ArrayLike:
        return self.alpha + self.x @ self.beta if self.x.shape[1] else self.alpha


class Predictor:
    """`prefix` starts the name of each site. Without `takes_intercept`, something else plays that part."""

    def __init__(
        self,
        design: ModelMatrices,
        bases: list[Orthogonalised],
        scale: Scale,
        sites: Parameters,
        prefix: str,
        takes_intercept: bool,
    ) -> None:
        (gram, basis), *of_slopes = bases
        self.design, fixed = design, design.fixed
        # What the columns cannot make of the outcome's level counts as its spread.
        self.scale = scale = scale._replace(spread=float(np.hypot(scale.spread, scale.centre * basis.shortfall)))
        self.coefficients = Coefficients(fixed, basis, gram.owners, scale, sites, prefix, takes_intercept)
        self.curves = {}
        for j, smooth in fixed.smooths.items():
            effects = Effects.of(sites, prefix + fixed.names[j], scale.spread / smooth.unit, smooth.scales)
            self.curves[j] = effects._replace(scale_of=smooth.scale_of if smooth.scales else None), smooth.curves
        self.by_group = []
        for j, ((by, correlated), slopes) in enumerate(zip(design.groups, design.slopes, strict=True)):
            siblings = [k for k, (other, _) in enumerate(design.groups) if set(other) == set(by)]
            means = typical_scales([of_slopes[k].gram for k in siblings], scale.spread)[siblings.index(j)]
            names = column_names(slopes) if slopes.names else None
            effects = Effects.of(
                sites, prefix + ":".join(by), means if names else means[0], names, correlated and len(means) > 1
            )
            self.by_group.append(effects.in_basis(of_slopes[j].basis, slopes.has_intercept, scale.spread))
        self.latent = [term.sites(sites, prefix, scale.spread) for term in design.latent]
        self.effects = [effects for effects, _ in self.curves.values()] + self.by_group

    @property
    def smooths(self) -> dict[str, tuple[Effects, Penalties]]:
        """By the site of each one's straight lines."""
        smooths = self.design.fixed.smooths
        return {self.coefficients.places[j][0]: (self.curves[j][0], smooths[j].penalties) for j in smooths}

    @property
    def roles(self) -> dict[str, Role]:
        """Of the sites that are neither plain coefficients nor those of `effects`."""
        lines: dict[str, Role] = dict.fromkeys(self.smooths, "line")
        return self.coefficients.roles | lines | {name: role for one in self.latent for name, role in one.roles.items()}

    def parameters(self, groups: dict[str, pd.Series]) -> list[Parameter]:
        """As a call assumes them, but for those of latent terms."""
        effects = [*self.curves.values(), *((self.by_group[j], levels) for j, _, levels in self._in_order(groups))]
        return [*self.coefficients._parameters, *(own for one, levels in effects for own in one.parameters(levels))]

    def entries(self, places: Callable[[str], np.ndarray]) -> list[np.ndarray]:
        """Of each term's coefficients, with a smooth's curves after them, given the `places` of each site's values."""
        entries = [places(name)[place] for name, place in self.coefficients.places]
        for j, (effects, _) in self.curves.items():
            entries[j] = np.append(entries[j], places(effects.name))
        return entries

    def _in_order(self, groups: dict[str, pd.Series]) -> list[tuple[int, pd.Series, pd.Index]]:
        """Each group term's number, group and levels. The coarsest is first, so that a nested one can follow it."""
        own = (groups[":".join(by)] for by, _ in self.design.groups)
        return sorted(((j, group, group.cat.categories) for j, group in enumerate(own)), key=lambda one: len(one[2]))

    def __call__(self, inputs: Inputs, groups: dict[str, pd.Series]) -> Linear:
        alpha, by_term, at_means = self.coefficients()
        for j, (effects, curves) in self.curves.items():
            by_term[j] = jnp.concatenate([by_term[j], effects.value(curves)])
        x, *tables = inputs.blocks
        beta, *others = (jnp.concatenate([np.zeros(0), *(by_term[j] for j in b.terms)]) for b in inputs.blocks)
        for table, coefficients in zip(tables, others, strict=True):
            alpha += (table.matrix @ coefficients)[table.codes]
        for j, group, levels in self._in_order(groups):
            u = self.by_group[j].value(levels)
            if has_intercept := self.design.slopes[j].has_intercept:
                alpha += u[group, 0] if inputs.slopes[j] else u[group]
            for column, slope in enumerate(inputs.slopes[j], has_intercept):
                alpha += u[group, column] * slope
        for term, placement in zip(self.latent, inputs.latent, strict=True):  # last, so that they can follow the groups
            alpha = alpha + term(placement)
        return Linear(x.matrix, alpha + inputs.offset if np.ndim(inputs.offset) else alpha, beta, at_means)
