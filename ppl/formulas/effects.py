"""The sites of a group term or a smooth: its effects, and their scales and correlations, with default priors."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import Distribution

from ppl import distributions as dist
from ppl.formulas.basis import Basis
from ppl.formulas.correlations import Correlations, correlations_of, root_of, traced_once
from ppl.formulas.gram import Gram
from ppl.formulas.parameters import Parameter, Parameters, described
from ppl.modelling.joint import JointPrior
from ppl.modelling.statements import assume, assume_jointly

_ANYWHERE = dist.Flat()


class Effects(NamedTuple):
    """A site whose entries are normal, with scales and correlations that are parameters."""

    name: str
    sd: Parameter
    cor: Parameter | None
    dim: str  # of the levels
    joint: JointPrior | None = None  # of sd and cor, unless the user gives either a prior or a value
    change: np.ndarray | None = None  # from a level's effects to those of the basis' columns
    scale_of: np.ndarray | None = None  # each effect's entry of sd, in a smooth that has several

    @staticmethod
    def of(
        sites: Parameters, stem: str, means: np.ndarray | float, names: list[str] | None, is_correlated: bool = False
    ) -> "Effects":
        """`means` are those of the scales' priors."""
        dims, cor = {sites.claim(f"{stem}_effect"): names} if names else {}, None
        sd = sites.add(sites.claim(f"sd_{stem}"), dist.Exponential(1 / means), dims)
        if names and is_correlated:
            pairs = [f"{first}, {second}" for i, second in enumerate(names) for first in names[:i]]
            prior = Correlations(len(names), 2.0)
            cor = sites.add(sites.claim(f"cor_{stem}"), prior, {sites.claim(f"{stem}_pair"): pairs})
        return Effects(sites.claim(f"r_{stem}"), sd, cor, sites.claim(stem, f"{stem}_level"))

    def in_basis(self, basis: Basis, has_intercept: bool, spread: float) -> "Effects":
        """With default priors that are those of the effects of the basis' columns."""
        if not (self.cor and self.cor.is_default and self.sd.is_default):
            return self
        own = slice(1 - has_intercept, None)
        change = (np.eye(len(basis.sizes)) + basis.shares.toarray())[own, own]
        priors = [dist.Exponential(basis.sizes[own] / spread), self.cor.prior]
        joint = JointPrior(partial(_mapped, change), partial(_mapped, np.linalg.inv(change)), priors, True)
        return self._replace(joint=joint, change=change)

    @property
    def basis(self) -> np.ndarray:
        """From the effects of the basis' columns to a level's own."""
        (names,) = self.sd.dims.values()
        return np.eye(len(names)) if self.change is None else np.linalg.inv(self.change)

    def parameters(self, levels: Sequence[object]) -> list[Parameter]:
        """Those that `value` assumes. The effects' own prior depends on the others, and only its support is given."""
        return [*filter(None, [self.sd, self.cor]), Parameter(self.name, _ANYWHERE, self._dims(levels), True)]

    def _dims(self, levels: Sequence[object]) -> dict[str, list[object]]:
        return {self.dim: list(levels)} | (self.sd.dims if self.scale_of is None else {})

    def value(self, levels: Sequence[object]) -> jax.Array:
        dims = self._dims(levels)
        if self.scale_of is not None:
            return assume(self.name, dist.Normal(0.0, self.sd.value()[self.scale_of]), dims=dims)
        if not self.cor:
            return assume(self.name, dist.Normal(0.0, self.sd.value()), dims=dims)
        own, change, chosen = self.joint, self.change, list[ArrayLike]()
        if not own or change is None:
            return assume(self.name, _normal(self.sd.value(), self.cor.value()), dims=dims)

        def from_base(values: Sequence[ArrayLike]) -> Sequence[ArrayLike]:
            chosen.extend(values)  # to go back from the reported values would lose the digits of a small scale
            return own.from_base(values)

        of_both = own._replace(from_base=from_base)
        sd, cor = assume_jointly([self.sd[:3], self.cor[:3]], lambda is_free: of_both if all(is_free) else None)
        # Far from the data's centre, a level's own intercept and slope are too nearly collinear to be coordinates.
        base = _normal(*map(jnp.asarray, chosen or own.to_base([sd, cor]))).expand((len(levels),))
        joint = JointPrior(partial(_times, change), partial(_times, np.linalg.inv(change)), [base], True)
        return assume_jointly([(self.name, _normal(sd, cor), dims)], lambda is_free: joint if is_free[0] else None)[0]

    def descriptions(self, given: set[str]) -> dict[str, str]:
        if not (self.cor and self.joint) or {self.sd.name, self.cor.name} & given:
            return {}
        pairs = zip((self.sd, self.cor), self.joint.base_priors or (), strict=True)
        return {site.name: f"{described(prior)}, once the columns are centred and orthogonal" for site, prior in pairs}

    def __str__(self) -> str:
        return f"{self.name} ~ Normal(0, {self.sd.name})" + (f", with correlations {self.cor.name}" if self.cor else "")


def typical_scales(grams: list[Gram], spread: float) -> list[np.ndarray]:
    """For the terms of one group, if a typical change in any column moves the predictor by `spread`.

    An intercept must also be able to offset the columns' means.
    """
    scales, offsets = [], [spread]
    for gram in grams:
        centred, squares = gram.matrix[[0]].toarray()[0, 1:], gram.matrix.diagonal()[1:]
        variances = squares - centred**2
        sizes = np.sqrt(np.where(variances > 1e-14 * squares, variances, np.where(squares > 0, squares, 1.0)))
        scales.append(spread / sizes)
        offsets.extend((centred + gram.centres[1:]) * scales[-1])
    of_intercept = np.linalg.norm(offsets)
    return [np.append([of_intercept] * gram.has_intercept, own) for gram, own in zip(grams, scales, strict=True)]


def _normal(sd: jax.Array, cor: jax.Array) -> Distribution:
    return dist.MultivariateNormal(np.zeros(len(sd)), scale_tril=sd[:, None] * root_of(cor))


def _times(change: np.ndarray, values: Sequence[ArrayLike]) -> list[jax.Array]:
    return [jnp.asarray(effects) @ change.T for effects in values]


@traced_once
def _mapped(change: np.ndarray, values: Sequence[ArrayLike]) -> list[jax.Array]:
    """The scales and correlations of `change @ effects`. Scales that are not positive stay so."""
    sd, cor = map(jnp.asarray, values)
    root = change @ (sd[:, None] * root_of(cor))
    mapped = jnp.linalg.norm(root, axis=1)
    return [jnp.where((sd > 0).all(), mapped, sd), correlations_of(root / mapped[:, None])]
