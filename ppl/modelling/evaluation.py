"""One run of a model. Subclasses differ in where the parameters' values come from."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions.transforms import Transform

from ppl.ad.singularities import without_infinite_slopes
from ppl.contexts.base import Context, active
from ppl.contexts.default import DefaultContext
from ppl.contexts.site import Site
from ppl.data.array import Array, in_label_order
from ppl.data.categories import MadeCategories
from ppl.data.checks import require_numeric
from ppl.data.snapshot import as_array
from ppl.distributions import validity
from ppl.distributions.protocols import has_point_mass
from ppl.distributions.unconstraining import transform_to
from ppl.errors import DataError, ModelError
from ppl.messages.source import warn
from ppl.messages.wording import suggest
from ppl.modelling.foreign import NumPyroGuard
from ppl.modelling.joint import JointPrior
from ppl.modelling.summation import Summation
from ppl.ocl.selection import Backend, Scope, using
from ppl.tracing.constants import inside_model, unfolded
from ppl.tracing.explaining import explained
from ppl.tracing.folding import folding
from ppl.tracing.process import claim_process
from ppl.tracing.recording import running

MOST_STATEMENTS = 5000
_MANY_STATEMENTS = 200


class Evaluation(DefaultContext):
    """Gives each site its value and log densities. It is the record that all inference reads."""

    densities = True  # False where only the values are wanted
    watched = False  # True where the values are concrete, and shown to the user's contexts
    advises = False  # True in the run that checks the model, so that advice is given once
    checks_values = False  # True once it has met a check that a trace cannot make
    returned: object = None
    fitted_categories: Mapping[str, list[str]] | None = None  # in prediction
    is_prediction = samples_new_levels = False

    @property
    def watches_sites(self) -> bool:
        return False

    def run(
        self, model: Callable[[], object], backend: Backend = "auto", *, eager: bool = True, on_host: bool = False
    ) -> Self:
        """`eager` says that parameters may be concrete. Otherwise they are tracers, and all else is data.

        Work on data is then done by NumPy where it can be. With `on_host`, so is that on concrete parameters.
        """
        claim_process()
        self.scope, self.categories = Scope(backend), MadeCategories(self.fitted_categories, self.samples_new_levels)
        self.eager, self._numpyro = eager, NumPyroGuard()
        self.statements: list[Site] = []  # the sites as the model stated them, before any value is drawn
        self.kept: list[jax.Array] = []  # what a trace of the run must have as its results
        self.chains: list[str] = []  # the variables that are summed out as Markov chains
        self.tied_rows: list[np.ndarray] = []  # for each sum that ties rows together, each row's group or series
        self.number = -1  # of the site that is being resolved; those of a joint prior are recorded only afterwards
        for watcher in self._watchers():
            watcher.begin()
        guard, noting = self._numpyro.installed(), self.categories.noting()
        # Work on data alone happens now, so Python can branch on it and compiled code does not repeat it.
        with self, inside_model(eager), using(self.scope), noting, guard, explained(), folding(on_host or not eager):
            self.returned = model()
        return self

    def run_on_host(self, model: Callable[[], object]) -> None:
        """For the values alone. It runs under a trace, though nothing is traced: only there can it avoid compiling."""

        def run() -> None:
            self.run(model, on_host=True)

        self.densities = False
        with running():
            jax.eval_shape(run)

    def process_jointly(self, sites: Sequence[Site], joint: JointPrior) -> list[jax.Array]:
        """Each parameter among `sites` gets the prior density of its base value."""
        chosen = joint.based(sites) if self.gives_base_values(joint) else sites
        resolved = self.jointly([self._resolve(site) for site in chosen], joint)
        return [self.process(site, ready) for site, ready in zip(sites, resolved, strict=True)]

    def jointly(self, sites: list[Site], joint: JointPrior) -> list[Site]:
        values = [site.value for site in sites]
        if self.gives_base_values(joint):
            return [replace(site, value=value) for site, value in zip(sites, joint.from_base(values), strict=True)]
        return [
            replace(self.with_prior(site, cast(Array, base), in_support=False), value=site.value)
            if site.kind == "assume"
            else site
            for site, base in zip(joint.based(sites), joint.to_base(values), strict=True)
        ]

    def gives_base_values(self, joint: JointPrior) -> bool:
        """Whether what `parameter` gives is a base value of that prior, as a draw is, or the site's own."""
        return False

    def process(self, site: Site, resolved: Site | None = None) -> Any:
        if earlier := self.sites.get(site.name):
            raise ModelError(
                f"The site name {site.name!r} is used twice:\n  {earlier.source}\n  {site.source}\n"
                "Give each site its own name, use shape= for a vector, or .prefix(...) for a submodel."
            )
        if summation := self.summation:
            with site._blamed():
                site = summation.admitted(site)
        self.statements.append(site)
        self.scope.site = site.name
        self._count_statements(site)
        for watcher in self._watchers():
            watcher.before(_read_only(site))
        self.after(site := replace(resolved, summed_over=site.summed_over) if resolved else self._resolve(site))
        if summation:
            summation.after(site)
        for watcher in self._watchers():
            watcher.after(_read_only(site))
        return site.value

    @property
    def summation(self) -> Summation | None:
        """The innermost whose body is running."""
        found = next(context for context in reversed(active()) if isinstance(context, Summation) or context is self)
        return found if isinstance(found, Summation) else None

    def sum_out(self, summation: Summation) -> None:
        watched, self.watched, units = self.watched, False, summation.units
        self.number += 1
        log_joints, self.watched = self.log_joints(summation), watched
        value, dims = np.broadcast_to(0, summation.shape), (("", units.labels),) if units.labels else ()
        site = replace(summation.site, kind="summed", value=value, dims=dims, conditioned=False)
        self.checks_values |= units.has_prior_by_row(site.distribution)
        if units.is_chain:
            self.chains.append(site.name)
        if outer := self.summation:
            outer.enclose(summation, log_joints)
        elif units.kind != "row" or units.is_chain:
            self.tied_rows.append(summation.blocks)
        if not outer and log_joints is not None and self.densities:
            site = replace(site, log_likelihood=validity.minus_infinity_unless(True, summation.total(log_joints)))
        if log_joints is not None and self._watchers():
            self._show_sum(site, summation, log_joints)
        else:
            self.process(site, site)

    def _show_sum(self, site: Site, summation: Summation, log_joints: jax.Array) -> None:
        """Contexts see no tracers, so the body runs again for them, at the most probable value."""
        self.statements = [one for one in self.statements if one.name not in summation.names]
        self.sites = {name: one for name, one in self.sites.items() if name not in summation.names}
        weights = np.asarray(summation.weights(log_joints))
        likeliest = np.where(summation.is_possible(log_joints), summation.values[weights.argmax(0)], np.nan)
        self.process(site, replace(site, value=likeliest.reshape(summation.shape)))
        summation.run(jnp.asarray(summation.values[weights.sum(1).argmax()]))

    def log_joints(self, summation: Summation) -> jax.Array | None:
        """Runs the body. None where nothing is to be summed."""

        def each(values: ArrayLike = summation.values) -> jax.Array:
            return summation.over(values, tuple)[0] + summation.log_priors()

        if self.advises:  # left in the trace, the values are checked as indexes, and nothing large is computed
            with unfolded():
                values = jax.lax.iota(int, count := len(summation.values)) + np.full(count, summation.values[0])
            return each(values)
        return without_infinite_slopes(each) if self.densities and not self.summation else each()

    def _count_statements(self, site: Site) -> None:
        advice = "Give one statement a whole vector, with shape= or an array of data, in place of a Python loop."
        if len(self.statements) > MOST_STATEMENTS:
            raise ModelError(f"A model may have {MOST_STATEMENTS:,} statements at most. {advice}\n  {site.source}")
        if self.advises and len(self.statements) == _MANY_STATEMENTS:
            warn(
                f"This model has {_MANY_STATEMENTS} statements or more, and will be slow to compile. {advice}",
                UserWarning,
            )

    def _watchers(self) -> list[Context]:
        return [context for context in active() if context.watches_sites] if self.watched else []

    def _resolve(self, site: Site) -> Site:
        self.number += 1
        with site._blamed():
            self._numpyro.require_no_handlers(site)
            return self._by_kind(site)

    def _by_kind(self, site: Site) -> Site:
        if site.kind == "assume":
            return self.parameter(site)
        if site.kind == "observe":
            return self.observation(site)
        if site.kind == "factor" and (summation := self.summation):
            return summation.collected(site)
        if site.kind == "factor":
            return replace(site, log_likelihood=jnp.sum(jnp.asarray(site.value, float)))
        require_numeric("its value", site.value)
        return site

    def parameter(self, site: Site) -> Site:
        raise NotImplementedError

    def observation(self, site: Site) -> Site:
        if site.value is None:
            raise DataError("it has no observed value. Pass the data; only prediction can do without.")
        if not self.densities:
            return site
        if summation := self.summation:
            return summation.collected(site)
        return replace(site, log_likelihood=validity.total_log_density(site.distribution, site.value, site.weights))

    def with_prior(self, site: Site, value: Array, *, in_support: bool) -> Site:
        if not self.densities:
            return replace(site, value=value)
        return replace(
            site, value=value, log_prior=validity.total_log_density(site.distribution, value, in_support=in_support)
        )


class FromUnconstrained(Evaluation):
    """`free(site, shape)` gives a parameter's unconstrained value."""

    def __init__(self, free: Callable[[Site, tuple[int, ...]], jax.Array]) -> None:
        super().__init__()
        self._free = free

    def gives_base_values(self, joint: JointPrior) -> bool:
        return joint.is_coordinates

    def parameter(self, site: Site) -> Site:
        transform = transform_of(site)
        free = self._free(site, tuple(transform.inverse_shape(site.distribution.shape())))
        value = transform(free)
        site = self.with_prior(site, value, in_support=True)
        if not self.densities or value is free:  # a sum of zeros would be compiled for each shape
            return site
        return replace(site, log_jacobian=jnp.sum(transform.log_abs_det_jacobian(free, value)))


class PriorFromUnconstrained(FromUnconstrained):
    def observation(self, site: Site) -> Site:
        return site


class FromValues(Evaluation):
    """Parameters take constrained values, by name."""

    def __init__(self, values: Mapping[str, ArrayLike], zero: jax.Array | None = None) -> None:
        """A traced `zero` is added to each, to make it a tracer too."""
        super().__init__()
        self._values, self._zero = values, zero

    def parameter(self, site: Site) -> Site:
        value = given_value(site, self._values)
        return self.with_prior(site, value if self._zero is None else value + self._zero, in_support=False)


class PriorFromValues(FromValues):
    """Needs no outcomes."""

    def observation(self, site: Site) -> Site:
        return site


class FromPrior(Evaluation):
    """Parameters, and observations that have no value, are drawn."""

    watched = True

    def __init__(self, seed: int | None) -> None:
        super().__init__()
        self._generator = np.random.default_rng(seed)

    def gives_base_values(self, joint: JointPrior) -> bool:
        return True

    def _draw(self, site: Site) -> jax.Array:
        return site.distribution.sample(jax.random.key(self._generator.integers(2**63)))

    def parameter(self, site: Site) -> Site:
        return self.with_prior(site, self._draw(site), in_support=True)

    def observation(self, site: Site) -> Site:
        is_drawn = site.value is None and not site.summed_over
        return super().observation(replace(site, value=self._draw(site)) if is_drawn else site)


def transform_of(site: Site) -> Transform:
    """The map from unconstrained numbers to the site's support, whose bounds may be other parameters."""
    support = site.distribution.support
    if support.is_discrete:
        raise ModelError(
            "it is discrete, and gradients cannot move a discrete parameter. It must be summed out of the model, "
            "with ppl.sum_out, or given a value with .fix or .condition."
        )
    if has_point_mass(site.distribution):
        raise ModelError(
            "its prior puts probability on an exact value, and gradients cannot move a parameter onto one. For a "
            "spike, mix in a narrow normal, or use a horseshoe prior. For a constant, use .fix or ppl.deterministic."
        )
    try:
        return transform_to(support)
    except NotImplementedError:
        raise ModelError(f"its support, {support!r}, has no map to unconstrained numbers. Reparameterise it.") from None


def given_value(site: Site, values: Mapping[str, ArrayLike]) -> jax.Array:
    if site.name not in values:
        raise ModelError(f"no value was given for this parameter; there are values for {list(values)}.")
    value, shape = as_array(values[site.name]), site.distribution.shape()
    require_numeric("its value", value)
    if value.shape not in (shape, ()):
        raise DataError(f"it has shape {shape}, but the value given has shape {value.shape}.")
    value = in_label_order(value, site.dims[0][1] if site.dims else None)
    return jnp.broadcast_to(jnp.asarray(value, int if site.distribution.support.is_discrete else float), shape)


def require_known(values: Mapping[str, ArrayLike], sites: Mapping[str, object]) -> None:
    for name in values:
        if name not in sites:
            raise ModelError(f"A value was given for {name!r}, but the model has no such site.{suggest(name, sites)}")


def _read_only(site: Site) -> Site:
    value = site.value
    if isinstance(value, np.ndarray):
        value = np.asarray(value).view()
        value.flags.writeable = False
    return replace(site, value=value, distribution=copy(site.distribution))
