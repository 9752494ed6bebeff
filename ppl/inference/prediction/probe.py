"""What a model hands to its sites at one draw, on data that are not those predicted."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import Distribution

from ppl.contexts.site import Site
from ppl.data.categories import places_among
from ppl.data.sparse import SparseData
from ppl.distributions.protocols import Censored, parts
from ppl.inference.prediction.draw import Task
from ppl.messages.source import Source
from ppl.modelling.evaluation import Evaluation
from ppl.modelling.model import Model
from ppl.modelling.summation import Summation
from ppl.modelling.variables import Variable, summed_values, variables_of

_VALUES = 5
_FILLER = 0.7371  # for entries that the draw lacks: positive, below 1, and unlikely to be any other entry


class SiteInputs(NamedTuple):
    kind: str
    source: Source
    shape: tuple[int, ...]
    arrays: list[np.ndarray]  # all that its output depends on

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [array.shape for array in self.arrays]


class Reading(NamedTuple):
    model: Model
    evaluation: "Probe"
    sites: dict[str, SiteInputs]
    sizes: dict[str, tuple[int, ...]]  # of the parameters that have no new level


@dataclass(frozen=True)
class Reader:
    """Holds one draw, which is matched to other data by label, or else by position."""

    values: Mapping[str, np.ndarray]
    variables: Mapping[str, Variable]
    unseen: Mapping[str, np.ndarray]
    categories: Mapping[str, list[str]]  # that the model made from the predicted data
    task: Task

    def __call__(self, model: Model) -> Reading:
        reading = self._reading(model, Probe(self, self.values))
        moved = self._moved(variables_of(reading.evaluation.sites))
        return self._reading(model, Probe(self, {**self.values, **moved})) if moved else reading

    def lengthened(self, reading: Reading, parameter: str) -> Reading:
        """With one more level of that parameter than the model asks for."""
        return self._reading(reading.model, Probe(self, reading.evaluation.values, parameter))

    def _reading(self, model: Model, evaluation: "Probe") -> Reading:
        evaluation.run(model, "jax")
        sites, sizes = {}, {}
        for site in evaluation.statements:
            if site.kind == "assume" and site.name not in self.unseen:
                sizes[site.name] = () if site.imputed_from else site.distribution.shape()
            elif found := evaluation.summed[site.name] if site.name in evaluation.summed else self.inputs(site):
                arrays = [np.atleast_1d(np.asarray(array, float)) for array in found]
                shape = arrays[0].shape[:1] if site.kind == "summed" else _shape(site)
                sites[site.name] = SiteInputs(site.kind, site.source, shape, arrays)
        return Reading(model, evaluation, sites, sizes)

    def _moved(self, variables: Mapping[str, Variable]) -> dict[str, np.ndarray]:
        """The parameters whose labels are in other places. A GLM's are known only once the model has run."""
        moved: dict[str, np.ndarray] = {}
        for name in self.values.keys() & variables.keys():
            own = self.variables[name]
            for axis, dim in enumerate(own.dims):
                if (
                    dim in own.coords
                    and (labels := variables[name].coords.get(dim, own.coords[dim])) != own.coords[dim]
                ):
                    value = moved.get(name, self.values[name])
                    value = np.insert(value, value.shape[axis], _FILLER, axis)
                    moved[name] = value.take(places_among(labels, own.coords[dim]), axis)
        return moved

    def inputs(self, site: Site) -> list[ArrayLike]:
        found: list[Any] = []
        if site.kind == "deterministic" and not (self.task.score or self.task.means):
            found = [site.value]
        elif site.kind == "assume" or (site.kind == "observe" and (self.task.score or not site.conditioned)):
            found = [argument for part in parts(site.distribution) for argument in _arguments(part, self.task.score)]
            found += [site.value, site.weights] if self.task.score else []
        return [array for array in found if array is not None]


def _shape(site: Site) -> tuple[int, ...]:
    """The outcome may be absent, and a distribution may be the same for all rows."""
    own = site.distribution.shape() if site.distribution else ()
    return max(own, np.shape(site.value), key=lambda shape: (len(shape), math.prod(shape)))


def _arguments(distribution: Distribution, with_flags: bool) -> list[Any]:
    """A GLM's are summed to its linear predictor, in which the order of the columns does not matter."""
    fields = dict(vars(distribution))
    if hasattr(distribution, "linear_predictor"):
        fields |= {"x": distribution.linear_predictor(), "alpha": None, "beta": None}
    flags = distribution._flags() if isinstance(distribution, Censored) and not with_flags else []
    leaves = jax.tree.leaves(fields, is_leaf=lambda node: isinstance(node, Distribution | SparseData))
    numbers = (leaf for leaf in leaves if isinstance(leaf, float | np.number | np.ndarray | jax.Array))
    return [leaf for leaf in numbers if not any(leaf is flag for flag in flags)]


class Probe(Evaluation):
    """Nothing is drawn, so that two runs differ by their data alone."""

    densities = False

    def __init__(self, reader: Reader, values: Mapping[str, np.ndarray], lengthened: str = "") -> None:
        super().__init__()
        self.values, self._lengthened, self._scores = values, lengthened, reader.task.score
        self.fitted_categories, self.samples_new_levels = reader.categories, bool(reader.unseen)
        self._reader = reader
        self.begin()

    def begin(self) -> None:
        super().begin()
        self.summed: dict[str, list[jax.Array]] = {}  # the inputs of sums, and of their sites with an axis for values

    def log_joints(self, summation: Summation) -> None:
        """At a few of the values, which are the same whatever the rows."""
        name, units, outer = summation.site.name, summation.units, self.summed
        values, self.summed = summed_values(self._reader.variables[name].attrs), {}

        def read() -> dict[str, list[jax.Array]]:
            own = {site.name: self._reader.inputs(site) for site in self.statements if site.summed_over == name}
            return jax.tree.map(jnp.atleast_1d, own | self.summed)

        found = summation.over(values[np.linspace(0, len(values) - 1, min(len(values), _VALUES), dtype=int)], read)[1]
        self.summed = outer | jax.tree.map(lambda array: jnp.moveaxis(array, 0, -1), found)
        if units.kind == "row":
            own = _arguments(summation.site.distribution, True)
            self.summed[name] = [jnp.zeros(units.count(summation.rows)), *own]
        elif units.kind == "group" and (labels := np.array(units.labels)).dtype.kind in "iuf" and not self._scores:
            self.summed[name] = [labels[units.codes]]  # the model may have made these codes

    def parameter(self, site: Site) -> Site:
        shape = site.distribution.shape()
        value = np.full((shape[0] + 1, *shape[1:]) if site.name == self._lengthened else shape, _FILLER)
        if (known := self.values.get(site.name)) is not None:
            shared = tuple(map(slice, map(min, value.shape, known.shape)))
            value[shared] = known[shared]
        return replace(site, value=jnp.asarray(value.astype(int) if site.distribution.support.is_discrete else value))

    def observation(self, site: Site) -> Site:
        if self._scores or site.conditioned:
            return site
        shape = _shape(site)
        wave = 0.5 + 0.4 * np.cos(np.arange(math.prod(shape))).reshape(shape)  # stands for the fresh outcomes
        value = jnp.asarray((wave > 0.5).astype(int) if site.distribution.support.is_discrete else wave)
        return replace(site, value=value, dims=site.dims[: value.ndim])
