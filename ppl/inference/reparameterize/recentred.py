"""A density in coordinates that suit a sampler. The map to the user's coordinates is exact, whatever guides it.

The `reparameterization` is one vector, with a part for each site that can move. Zeros change nothing.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ppl.ad.gradient import Gradient
from ppl.contexts.base import active
from ppl.contexts.site import Site
from ppl.data.array import Array, SameArray
from ppl.density.hierarchy import Blocks, normal_prior
from ppl.density.scalings import Scaling, scalings
from ppl.density.target import MOST_REPORTED, Target
from ppl.density.tied import WIDEST
from ppl.inference.reparameterize.approximation import GaussianApproximation, Numbers
from ppl.inference.reparameterize.entrywise import Angle, Straightening
from ppl.inference.reparameterize.narrowing import Narrowing
from ppl.inference.reparameterize.whitened import WITHOUT_PRIOR, WhitenedSite
from ppl.modelling.evaluation import FromUnconstrained
from ppl.tracing.constants import unfolded
from ppl.tracing.recording import Function, Recording, running
from ppl.tracing.unrolled import cholesky, diagonal, solved

_MOST_SCALES = 30  # in one site; each costs two gradients to judge


class Frame(NamedTuple):
    """For each level of a site: its value is origin + axes @ z, under the prior Normal(mean, root @ root.T).

    The effect u is `scaling` times that value.
    """

    origin: Array
    axes: Array
    mean: Array
    root: Array
    scaling: Array


class Placed(NamedTuple):
    x: np.ndarray
    log_jacobian: Array | float
    frames: dict[str, Frame]
    located: dict[str, Array]  # for each field, the z that would be placed where its z is
    values: np.ndarray  # the parameters' own, end to end


class _Run(NamedTuple):
    density: jax.Array | None
    placed: Placed
    values: dict[str, ArrayLike]


_DENSITY, _PLACED, _REPORTED = attrgetter("density"), attrgetter("placed"), attrgetter("values", "placed.log_jacobian")


@dataclass(frozen=True)
class RecentredSite:
    """A normal site, standardised as if its approximation were its likelihood.

    With no precision this is the non-centred form, and with much it is the centred form.
    """

    place: slice
    part: slice  # of the reparameterization: 1 if the site is moved, then the approximation's numbers
    approximation: GaussianApproximation
    scaling: Scaling | None  # of a site that is written non-centred

    @property
    def size(self) -> int:
        return self.place.stop - self.place.start

    @property
    def blocks(self) -> Blocks:
        return self.approximation.blocks

    @property
    def entries(self) -> np.ndarray:
        return self.blocks.split(np.arange(self.place.start, self.place.stop))

    def is_moved(self, reparameterization: Array) -> ArrayLike:
        return reparameterization[self.part.start] > 0

    def numbers(self, reparameterization: Array) -> Numbers:
        return self.approximation.numbers(reparameterization[self.part][1:])

    def frame(
        self, site: Site, reparameterization: Array, free: dict[str, jax.Array], effects: dict[str, Array]
    ) -> tuple[Frame, jax.Array]:
        """And the log determinant of its axes. The prior's root is never inverted, so a scale may be tiny."""
        linear_term, precision = self.approximation.at(self.numbers(reparameterization), free | effects)
        mean, root = normal_prior(site, self.blocks)
        scaling = self.scaling.matrices(free) if self.scaling else np.eye(self.blocks.width)
        if self.scaling:
            linear_term, precision = applied(scaling.mT, linear_term), _times(scaling.mT, _times(precision, scaling))
        information = np.eye(self.blocks.width) + _times(root.mT, _times(precision, root))
        if self.blocks.width == 1:
            factor = jnp.sqrt(information)
            axes = root / factor
        else:
            # An upper factor makes the axes triangular, so that they do not turn as a correlation changes.
            factor = jnp.flip(cholesky(jnp.flip(information, (1, 2))), (1, 2))
            axes = solved(factor, root.mT, lower=False).mT
        origin = mean + applied(axes, applied(axes.mT, linear_term - applied(precision, mean)))
        stretch = jnp.log(jnp.abs(diagonal(root)) / diagonal(factor)).sum()
        moved = self.is_moved(reparameterization)
        origin, axes = jnp.where(moved, origin, 0.0), jnp.where(moved, axes, np.eye(self.blocks.width))
        return Frame(origin, axes, mean, root, scaling), jnp.where(moved, stretch, 0.0)


@dataclass(frozen=True)
class _Rows:
    """`table[numbers]`, made a block at a time."""

    table: np.ndarray
    numbers: np.ndarray
    dtype = np.dtype(float)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.numbers), self.table.shape[1]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.table[self.numbers[rows]]


def applied(matrices: Array, vectors: SameArray) -> SameArray:
    return cast(SameArray, (matrices * vectors[..., None, :]).sum(-1))


def _times(left: Array, right: Array) -> Array:
    """XLA fuses this, and is slow at many small `matmul`s."""
    return (left[..., None] * right[..., None, :, :]).sum(-2)


class Recentred:
    """The target as a function of z, with the Jacobian. With nothing to move it shares the target's compiled code."""

    def __init__(self, target: Target, moves: bool, whitens: bool = True) -> None:
        self.target, self.adtype, self.dimension = target, target.adtype, target.dimension
        self.effects: dict[str, RecentredSite] = {}
        self.fields: dict[str, WhitenedSite] = {}
        self.angles: dict[str, Angle] = {}
        self.scales: dict[str, Straightening] = {}
        end, layout = 0, target.layout
        found = {name: one for name, one in scalings(target).items() if name in layout.normal} if moves else {}
        # A scaling is computed from z, so what decides it must stay where it is.
        movable = {*layout.centred, *layout.circular, *found, *(layout.fields if whitens else ())}
        scaled = {name: scaling for name, scaling in found.items() if scaling and not scaling.sources & movable}
        places = {name: place for name, (place, _) in layout.places.items() if moves and place.stop > place.start}
        sizes = {name: place.stop - place.start for name, place in places.items()}
        every = layout.centred | {name: scaling.blocks for name, scaling in scaled.items()}
        blocks = {name: every[name] for name in places if name in every and every[name].width <= WIDEST}
        fields = {name: layout.fields[name] for name in places if whitens and name in layout.fields}
        positive = {name: n for name, n in sizes.items() if name in layout.positive and n <= _MOST_SCALES}
        positive = positive if blocks or fields else {}
        plain = {name: n for name, n in sizes.items() if name not in {*blocks, *fields, *layout.circular}}
        for name, place in places.items():
            earlier = {other: blocks[other] for other in self.effects}
            if name in blocks:
                # A lone scale is the effect's own, and then a metric does as well as slopes.
                own = ({}, {}) if sum(positive.values()) < 2 else (plain, positive)
                approximation = GaussianApproximation.among(blocks[name], earlier, *own)
                start, end = end, end + 1 + approximation.size
                self.effects[name] = RecentredSite(place, slice(start, end), approximation, scaled.get(name))
            elif name in fields:
                approximation = GaussianApproximation.among(Blocks(fields[name].size, 1), earlier, plain, positive)
                start, end = end, end + 1 + approximation.size
                self.fields[name] = WhitenedSite(place, slice(start, end), approximation, fields[name])
            elif name in layout.circular:
                start, end = end, end + sizes[name]
                self.angles[name] = Angle(place, slice(start, end))
            elif name in positive:
                start, end = end, end + sizes[name]
                self.scales[name] = Straightening(place, slice(start, end))
        self.narrowing: Narrowing | None = None
        for site in [site for site in self.fields.values() if site.field.null and site.approximation.scales][:1]:
            self._narrowed = [n for n in site.approximation.shared if not layout.is_constrained[places[n]].any()]
            self.narrowing = Narrowing(layout.entries_of(self._narrowed), layout.entries_of(self.scales), end)
            end = self.narrowing.part.stop
        self.reparameterization = np.zeros(end)

    def reparameterized(self, reparameterization: np.ndarray) -> "Recentred":
        twin = copy(self)
        twin.reparameterization = reparameterization
        return twin

    @property
    def gradient(self) -> Gradient:
        """Takes z and then `extras`."""
        target = self.target
        if not self.reparameterization.size:
            return target.gradient

        def differentiated() -> Gradient:
            density = self._part(_DENSITY)
            function = density.inline if isinstance(density, Recording) else density
            return Gradient(self.adtype, function, self.dimension, target.on_cpu, self.extras)

        return target.once(("recentred gradient", *self.fields), differentiated)

    @property
    def extras(self) -> tuple[np.ndarray, ...]:
        return (self.reparameterization,) if self.reparameterization.size else ()

    def value_and_gradient(self, z: np.ndarray) -> tuple[ArrayLike, ArrayLike]:
        return self.in_turn([z])[0]

    def in_turn(self, zs: Sequence[np.ndarray]) -> list[tuple[ArrayLike, ArrayLike]]:
        """Value and gradient at each point. A small model takes several in one call."""
        self._show(zs)
        gradient = self.gradient
        if self.target.on_cpu or not (gradient.recording and gradient.recording.program.is_small):
            return [gradient(z, *self.extras) for z in zs]
        return list(zip(*gradient.in_turn(np.array(zs), *self.extras), strict=True))

    def values(self, zs: np.ndarray) -> np.ndarray:
        if not self.reparameterization.size:
            return self.target.values(zs)
        self._show(zs)
        return self.target.mapped(self._part(_DENSITY), zs, self._repeated(zs))

    def values_and_gradients(self, zs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not self.reparameterization.size:
            return self.target.values_and_gradients(zs)
        self._show(zs)
        return self.target.mapped_gradient(self.gradient, zs, self._repeated(zs))

    def placed(self, z: np.ndarray) -> Placed:
        if not self.reparameterization.size:
            return Placed(z, 0.0, {}, {}, np.zeros(0))
        with running(self.target.on_cpu):
            return jax.tree.map(np.asarray, self._part(_PLACED)(z, self.reparameterization))

    def reported(
        self, chains: list[np.ndarray], reparameterizations: np.ndarray
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The sites' values and the log Jacobian, for all the chains' rows. Each chain has its own coordinates."""
        zs, numbers = np.concatenate(chains), np.repeat(np.arange(len(chains)), list(map(len, chains)))
        if not self.reparameterization.size:
            return self.target.site_values(zs), np.zeros(len(zs))
        values, log_jacobians = self.target.mapped(
            self._part(_REPORTED), zs, _Rows(reparameterizations, numbers), most=MOST_REPORTED
        )
        return {v.name: values[v.name] for v in self.target.layout.of_kind("assume", "deterministic")}, log_jacobians

    def located(self, x: np.ndarray) -> np.ndarray:
        """The z that is placed at x. A site's frame depends on the others, which zeros leave at x."""
        z = x.copy()
        for angle in self.angles.values():
            z[angle.place] = Angle.turned(x[angle.place], -self.reparameterization[angle.part])
        for scale in self.scales.values():
            z[scale.place] = Straightening.located(x[scale.place], self.reparameterization[scale.part])
        if own := self.narrowing:
            z[own.shared] = own.moved(x[own.shared], x[own.scales], self.reparameterization, -1)[0]
        unmoved = self.reparameterized(np.zeros_like(self.reparameterization))
        for name, effect in self.effects.items():
            unmoved.reparameterization[effect.part] = self.reparameterization[effect.part]
            origin, axes, *_ = unmoved.placed(x).frames[name]
            unmoved.reparameterization[effect.part] = 0
            from_origin = effect.blocks.split(x[effect.place]) - origin
            z[effect.place] = effect.blocks.joined(applied(np.linalg.inv(axes), from_origin))
        for name, site in self.fields.items():
            unmoved.reparameterization[site.part] = self.reparameterization[site.part]
            z[site.place] = unmoved.placed(x).located[name]
            unmoved.reparameterization[site.part] = 0
        return z

    def _show(self, zs: Sequence[np.ndarray] | np.ndarray) -> None:
        for z in zs if any(context.watches_sites for context in active()) else ():
            self.target.show(self.placed(z).x)

    def _repeated(self, zs: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.reparameterization, (len(zs), self.reparameterization.size))

    def _part(self, choose: Callable[[_Run], object]) -> Function:
        """Of a run at z under a reparameterization. All parts come from one trace of the model."""
        target = self.target
        if not self.adtype.compile:
            return lambda z, reparameterization: choose(self._run(z, reparameterization, densities=choose is _DENSITY))
        examples = np.zeros(self.dimension), self.reparameterization
        whole = target.once(("recentred", *self.fields), lambda: Recording(self._run, *examples, on_cpu=target.on_cpu))
        return target.once((choose, *self.fields), lambda: whole.part(choose))

    def _by_site(self, names: list[str], entries: Array) -> dict[str, jax.Array]:
        shapes = [self.target.layout.places[name][1] for name in names]
        parts = jnp.split(entries, np.cumsum([int(np.prod(shape)) for shape in shapes])[:-1])
        return {name: part.reshape(shape) for name, part, shape in zip(names, parts, shapes, strict=True)}

    def _run(self, z: Array, reparameterization: Array, densities: bool = True) -> _Run:
        z, reparameterization, places = jnp.asarray(z), jnp.asarray(reparameterization), self.target.layout.places
        parts, stretches, frames, effects = {}, [], {}, dict[str, Array]()
        given, located = self.target.layout.split(z), dict[str, Array]()
        if self.scales:  # first, since the effects' scalings read them
            own = jnp.concatenate([given[name].ravel() for name in self.scales])
            logs, stretch = Straightening.placed(
                own, jnp.concatenate([reparameterization[scale.part] for scale in self.scales.values()])
            )
            given |= self._by_site(list(self.scales), logs)
            stretches.append(stretch.sum())
            if self.narrowing and self._narrowed:
                moved, stretch = self.narrowing.moved(z[np.array(self.narrowing.shared)], logs, reparameterization, 1)
                given |= self._by_site(self._narrowed, moved)
                stretches.append(stretch)

        def free(site: Site, shape: tuple[int, ...]) -> jax.Array:
            own = given[site.name].ravel()
            x: Array = own
            if effect := self.effects.get(site.name):
                with unfolded():
                    frame, stretch = effect.frame(site, reparameterization, given, effects)
                x = effect.blocks.joined(rows := frame.origin + applied(frame.axes, effect.blocks.split(own)))
                frames[site.name], effects[site.name] = frame, applied(frame.scaling, rows)
                stretches.append(stretch)
            elif field := self.fields.get(site.name):
                with unfolded():
                    x, stretch, located[site.name] = field.placed(site, own, reparameterization, given | effects)
                stretches.append(stretch)
            elif angle := self.angles.get(site.name):
                x = Angle.turned(own, reparameterization[angle.part], jnp)
                stretches.append(2 * jnp.sum(jnp.logaddexp(x / 2, -x / 2) - jnp.logaddexp(own / 2, -own / 2)))
            parts[site.name] = x
            return jnp.reshape(x, shape)

        evaluation = self.target.run(FromUnconstrained(free), z, densities=densities)
        x, log_jacobian = jnp.concatenate([parts[name] for name in places]), jnp.asarray(sum(stretches), float)
        for name, field in self.fields.items() if densities else ():
            site, counts = evaluation.sites[name], reparameterization[field.part.start] != WITHOUT_PRIOR
            evaluation.sites[name] = replace(site, log_prior=jnp.where(counts, site.log_prior, 0.0))
        density = self.target.total(evaluation, x) + log_jacobian if densities else None
        values = jnp.concatenate([jnp.ravel(evaluation.sites[name].value) for name in places])
        placed = Placed(x, log_jacobian, frames, located, values)  # type: ignore[arg-type]  # traced until it is run
        return _Run(density, placed, self.target.reported(evaluation))
