"""What such a term learns from the data, and its sites in a predictor."""

import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import Distribution

from ppl import distributions as dist
from ppl.data.array import Array
from ppl.errors import DataError
from ppl.formulas.columns import DataSource
from ppl.formulas.latent.calls import Call
from ppl.formulas.parameters import Parameters
from ppl.modelling.outline import Role
from ppl.modelling.statements import assume, assume_unseen
from ppl.structure.fields.base import Field, Number
from ppl.structure.fields.graphs import Convolution
from ppl.structure.fields.prior import GaussianField

MOST_NEW = 5000  # levels that are drawn together


class Placement(NamedTuple):
    """A row takes the effect `codes[row]`, where those at the `new` levels follow the fitted ones."""

    codes: np.ndarray
    new: np.ndarray = np.zeros((0, 0))  # a row for each
    values: tuple[np.ndarray, ...] = ()  # whatever else the term needs of each row


class Extension(Protocol):
    """The effects at new levels, given the fitted ones that are `used`, and standard normal noise."""

    used: np.ndarray

    def __call__(self, used: Array, scale: Array, shape: Number, noise: Array) -> jax.Array: ...


class Derived(NamedTuple):
    """Values that follow from a fit's. `function` takes the parameters; and then, linearly, the effects and noise."""

    function: Callable[[jax.Array, jax.Array], jax.Array]
    parameters: np.ndarray
    effects: np.ndarray = np.zeros(0, int)
    noises: int = 0  # standard normals


class FitValues(Protocol):
    """A fit's, end to end."""

    def places(self, name: str) -> np.ndarray: ...

    def derived(self, key: Hashable, derived: Derived) -> np.ndarray:
        """The places of those further values."""


Loadings = tuple[np.ndarray, np.ndarray]  # for each row, entries of the values, and what multiplies them


class Sites:
    """Those of a term in one predictor."""

    term: "Latent"
    roles: Mapping[str, Role] = {}
    effects: Mapping[str, int] = {}  # the size of each site that modes integrate out
    coefficients: Sequence[str] = ()
    shares: Sequence[str] = ()
    descriptions: Sequence[str] = ()

    def __call__(self, placement: Placement) -> ArrayLike:
        raise NotImplementedError

    def loadings(self, placement: Placement, values: FitValues) -> Loadings:
        raise NotImplementedError


class Latent:
    is_group = True  # whether a report that leaves out group effects leaves it out too
    has_effects = False  # whether marginal_effects can take its columns
    field: Field
    dims: Mapping[str, Sequence[Hashable]]  # of the effects, by the ends of their names
    shape: tuple[str, Distribution] | None = None  # the start of its site's name, and its default prior
    fact: str  # for a summary
    checks: Sequence[float] = ()  # tell its levels from those of other data

    def __init__(self, call: Call) -> None:
        self.call, self.columns = call, [*call.columns, *call.by]
        self.levels: dict[str, list[Hashable]] = {}  # of those columns that are factors

    @property
    def learnt(self) -> list[object]:
        labels = [str(zlib.crc32(repr(list(map(str, own))).encode())) for own in self.levels.values()]
        return [str(self.call), *map(str, self.call.options), *labels, *map(float, self.checks)]

    def placed(self, source: DataSource) -> Placement:
        raise NotImplementedError

    def extension(self, new: np.ndarray) -> Extension:
        raise NotImplementedError

    def line(self, placement: Placement) -> tuple[np.ndarray, np.ndarray] | None:
        """If it can make a straight line in its first column: each row's series, and that line."""
        return None

    def new_groups(self, placement: Placement) -> bool:
        return False

    def scale_prior(self, spread: float) -> Distribution:
        return dist.Exponential(self.field.typical_deviation / spread)

    def sites(self, sites: Parameters, prefix: str, spread: float) -> Sites:
        return FieldSites(self, sites, prefix, spread)


class FieldSites(Sites):
    def __init__(self, term: Latent, sites: Parameters, prefix: str, spread: float, stem: str | None = None) -> None:
        """`stem` names the sites in place of the call, unless another term has taken it."""

        def claim(form: str) -> str:
            return sites.claim(form.format(prefix + (stem or str(term.call))), form.format(f"{prefix}{term.call}"))

        self.term, self.sd = term, sites.add(claim("sd_{}"), term.scale_prior(spread), {})
        self.shape = term.shape and sites.add(claim(term.shape[0] + "_{}"), term.shape[1], {})
        self.name, self._noise = claim("r_{}"), claim("z_{}")
        self._dims = {claim("{}_" + end): labels for end, labels in term.dims.items()}
        self._parameters = [one.name for one in (self.sd, self.shape) if one]
        self.effects = {self.name: term.field.size}
        self.roles = {**dict.fromkeys(self._parameters, "scale"), self.name: "effect"}
        self.descriptions = [f"{self.name} ~ {term.call.kind}({', '.join(self._parameters)})"]
        self.shares = [self.shape.name] if self.shape and isinstance(term.field, Convolution) else []

    def _drawn(self) -> tuple[jax.Array, jax.Array, Number]:
        """The effects, the scale and the shape."""
        scale, shape = self.sd.value(), self.shape.value() if self.shape else 0.0
        return assume(self.name, GaussianField(self.term.field, scale, shape), dims=self._dims).ravel(), scale, shape

    def _extension(self, new: np.ndarray) -> Extension:
        if len(new) > MOST_NEW:
            raise DataError(
                f"{self.term.call} would need {len(new):,} new effects at once, but may have {MOST_NEW:,}. Give fewer "
                "rows, or nearer ones."
            )
        return self.term.extension(new)

    def __call__(self, placement: Placement) -> ArrayLike:
        effects, scale, shape = self._drawn()
        if len(new := np.asarray(placement.new)):
            extension, group = self._extension(new), str(self.term.call) * self.term.new_groups(placement)
            noise = assume_unseen(self._noise, dist.Normal(np.zeros(len(new)), 1.0), new, group)
            effects = jnp.append(effects, extension(effects[extension.used], scale, shape, noise))
        return effects[placement.codes]

    def loadings(self, placement: Placement, values: FitValues) -> Loadings:
        entries = values.places(self.name)
        if len(new := placement.new):
            extension = self._extension(new)
            parameters = np.concatenate(list(map(values.places, self._parameters)))

            def effects(own: jax.Array, linear: jax.Array) -> jax.Array:
                return extension(linear[: -len(new)], own[0], own[-1], linear[-len(new) :])

            derived = Derived(effects, parameters, entries[extension.used], len(new))
            entries = np.append(entries, values.derived((self.name, new.tobytes()), derived))
        return entries[placement.codes, None], np.ones((len(placement.codes), 1))
