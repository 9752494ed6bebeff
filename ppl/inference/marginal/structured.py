"""A structure's marginal likelihood with the model's priors, in the model's own coordinates."""

from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ppl.ad.gradient import Gradient
from ppl.ad.higher import tangents
from ppl.density.target import MOST_REPORTED, Target
from ppl.distributions.protocols import unwrapped
from ppl.distributions.validity import minus_infinity_unless
from ppl.inference.marginal.conditional import MarginalAtMode, no_peak
from ppl.inference.marginal.integrals import Integral, Integrator
from ppl.inference.marginal.linearised import Linearised
from ppl.messages.progress import advance
from ppl.modelling.evaluation import FromValues, PriorFromUnconstrained
from ppl.structure.fields.term import FieldTerm
from ppl.structure.structure import Structure
from ppl.tracing.recording import Recording


class StructuredMarginal:
    """The AD type differentiates the priors, and the map from the coordinates to the coefficients and the roots."""

    noise = 1e-9

    def __init__(self, target: Target, structure: Structure, integrator: Integrator) -> None:
        self._target, self._structure, self._integrator = target, structure, integrator
        self.others = np.flatnonzero(~target.layout.is_in(target.integrated))
        self._highest: tuple[np.ndarray, Integral, float] | None = None
        self._inverse = np.linalg.inv(structure.change)
        self._placed = Recording(self._place, np.zeros(len(self.others)), on_cpu=target.on_cpu)
        linked = self._placed.part(itemgetter(0, 1))

        def tilted(others: jax.Array, slopes: jax.Array) -> jax.Array:
            prior, inputs = linked.inline(others)
            return prior + slopes @ inputs

        slopes = np.zeros(len(structure.entries) + sum(term.width**2 for term in structure.terms))
        self._gradient = Gradient(target.adtype, tilted, len(self.others), target.on_cpu, (slopes,))

    def _place(self, others: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The log prior; the coefficients and the roots, in the model's own columns; and all the values."""
        target, structure = self._target, self._structure
        x = jnp.zeros(target.dimension).at[self.others].set(others)
        sites = target.run(PriorFromUnconstrained(target.layout.free_values(x)), x).sites
        values = jnp.concatenate([jnp.ravel(sites[name].value) for name in structure.places])
        own = values[structure.entries]
        for place, shaped in structure.shaped(structure.terms):
            own = own.at[place].set(shaped.coefficient_at(own[place]))
        inputs = [jnp.where(structure.is_log, jnp.log(jnp.where(structure.is_log, own, 1.0)), own)]
        stated = {one.correlations: (name, one.basis) for name, one in target.model._correlated.items()}
        for term in structure.terms:
            root: ArrayLike = term.change if term.is_flat else np.eye(term.width)
            if term.correlation and term.correlation.site in stated:  # its own values may have lost the digits
                name, basis = stated[term.correlation.site]
                root = basis @ unwrapped(sites[name].distribution).scale_tril
            elif isinstance(term, FieldTerm):
                (name,) = (name for name, own in structure.places.items() if own.start == term.entries[0, 0])
                root = sites[name].distribution.root
            elif len(term.scales):
                root = values[term.scales, None] * (sites[term.correlation.site].value if term.correlation else root)
            inputs.append(jnp.ravel(root))
        prior = target.share_of(*(sites[name] for name in structure.places if name not in target.integrated))
        return minus_infinity_unless(True, prior), jnp.concatenate(inputs), values

    def _integral(self, others: np.ndarray, with_slopes: bool) -> tuple[Integral | None, float, np.ndarray]:
        prior, inputs, values = map(np.asarray, self._placed(others))
        if not np.isfinite(prior + inputs.sum()):
            return None, -np.inf, values
        if self._highest and np.array_equal(self._highest[0], others):  # near rounding, a second search may fail
            return self._highest[1], float(prior), values
        own, *flat = self._structure.split(inputs)
        pairs = zip(self._structure.terms, flat, strict=True)
        roots = [np.linalg.solve(term.change, root.reshape(term.change.shape)) for term, root in pairs]
        return self._integrator.at(self._inverse @ own, roots, with_slopes), float(prior), values

    def value_and_gradient(self, others: np.ndarray) -> tuple[float, np.ndarray]:
        integral, prior, _ = self._integral(others := np.asarray(others), with_slopes=True)
        if not integral:
            return -np.inf, np.zeros(len(others))
        if not self._highest or integral.value + prior >= self._highest[2]:
            self._highest = others.copy(), integral, integral.value + prior
        pairs = zip(self._structure.terms, integral.root_slopes, strict=True)
        slopes = [integral.slopes @ self._inverse, *(np.linalg.solve(t.change.T, slope).ravel() for t, slope in pairs)]
        return integral.value + prior, np.asarray(self._gradient(others, np.concatenate(slopes))[1])

    def whole(self, others: np.ndarray) -> np.ndarray:
        x = np.zeros((*others.shape[:-1], self._target.dimension))
        x[..., self.others] = others
        return x

    def constrain(self, others: np.ndarray) -> dict[str, np.ndarray]:
        values = self._target.mapped(self._placed, others.reshape(-1, len(self.others)))[2]
        found = self._target.layout.by_site(values.reshape(*others.shape[:-1], -1))
        return {name: value for name, value in found.items() if name not in self._target.integrated}

    def _required(self, others: np.ndarray) -> tuple[Integral, float, np.ndarray]:
        integral, prior, values = self._integral(others, with_slopes=False)
        if not integral:
            raise no_peak(self._target)
        return integral, prior, values.copy()

    def at_mode(self, others: np.ndarray, basis: np.ndarray) -> MarginalAtMode:
        (integral, _, values), structure, target = self._required(others), self._structure, self._target
        found = tangents(target.adtype, self._placed.part(itemgetter(1, 2)), others, basis)
        (own, *of_roots), moves = structure.split(found[: -len(values)]), found[-len(values) :]
        pairs = zip(structure.terms, of_roots, strict=True)
        of_roots = [np.linalg.solve(t.change, one.reshape(t.width, -1)).reshape(one.shape) for t, one in pairs]
        linearised = Linearised(structure, integral.coefficients, integral, np.vstack([self._inverse @ own, *of_roots]))
        return MarginalAtMode(moves, linearised.effects(values, moves), integral.value, linearised)

    def draws(self, points: np.ndarray, generator: np.random.Generator) -> tuple[dict[str, np.ndarray], np.ndarray]:
        structure, target, drawn, densities = self._structure, self._target, [], []
        for integral, prior, values in map(self._required, points):
            z, reported = integral.z + integral.factor.draw(generator), structure.reported
            u = structure.scaled([t.change @ root for t, root in zip(structure.terms, integral.roots, strict=True)], z)
            of_effects = reported.of_effects @ u + reported.of_standardised @ z
            values[reported.entries] = reported.offset + reported.of_values @ values + of_effects
            drawn.append(values)
            densities.append(integral.value + prior)
            advance()

        def sites(values: jax.Array) -> dict[str, ArrayLike]:
            return target.reported(target.run(FromValues(target.layout.by_site(values)), values, densities=False))  # type: ignore[arg-type]

        recorded = target.recorded("sites at values", sites, drawn[0])
        return target.mapped(recorded, np.array(drawn), most=MOST_REPORTED), np.array(densities)
