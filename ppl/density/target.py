"""The one interface through which inference sees a model."""

import math
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from copy import copy
from functools import cached_property, reduce
from operator import itemgetter
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ppl.ad import ADType
from ppl.ad.base import require_adtype
from ppl.ad.gradient import Gradient, watched
from ppl.ad.higher import tangents
from ppl.contexts.base import active
from ppl.contexts.site import Site
from ppl.data.array import Array, array_module, is_traced
from ppl.density.hierarchy import Blocks
from ppl.density.integrated import FromStandardNormal, scored_sites
from ppl.density.layout import Layout
from ppl.distributions.validity import minus_infinity_unless
from ppl.errors import BackendError, ModelError
from ppl.modelling.evaluation import Evaluation
from ppl.modelling.model import Model, data_of, require_model
from ppl.ocl.selection import Backend, checked, usable_devices
from ppl.tracing.batches import map_draws
from ppl.tracing.recording import Function, Recording, running

Made = TypeVar("Made")

_BLOCK = 16  # vectors; a kernel keeps the sums of this many in cache while it reads x once
MOST_REPORTED = 256  # vectors in a block, where no likelihood is computed


class Target:
    """A log density of one unconstrained vector `x`. A plural method takes `xs`, with one vector in each row.

    `asked_backend` is the caller's choice, and `backend` and `device` say what really runs. `defers` is as for
    `Layout`, and is for one thread.
    """

    is_remote = False

    def __init__(
        self, model: Model, *, adtype: ADType, backend: Backend, jacobian: bool = True, defers: bool = False
    ) -> None:
        require_model(model)
        require_adtype(adtype)
        self.model, self.adtype, self.jacobian, self.prior = model, adtype, jacobian, True
        self.integrated: tuple[str, ...] = ()  # sites whose prior and Jacobian always count
        self.scored: tuple[str, ...] = ()  # those of them whose coordinates are normal scores
        self.flat: tuple[str, ...] = ()  # those whose prior never counts, as under REML
        self.asked_backend = backend = checked(backend)
        if backend not in ("auto", "jax"):
            usable_devices(backend)
        self._made: dict[Hashable, Any] = {}
        self._making = threading.RLock()  # chains' threads ask for the same things at once
        self.layout = Layout(model, backend, allow_branches=not adtype.compile, defers=defers)
        self.dimension = self.layout.dimension
        if backend not in ("auto", "jax") and not self.layout.scope.likelihoods:
            raise BackendError(
                f"backend={backend!r} was asked for, but the model has no likelihood that runs on OpenCL. "
                "Observe one of the GLMs in ppl.distributions, or use backend='auto'."
            )

    @cached_property
    def on_cpu(self) -> bool:
        """Beside a kernel, JAX's part stays off its accelerator."""
        return bool(self.layout.scope.devices)

    @cached_property
    def backend(self) -> str:
        return "opencl" if self.layout.scope.devices else "jax"

    @cached_property
    def device(self) -> str:
        return ", ".join(sorted(one.name for one in self.layout.scope.devices)) or jax.devices()[0].device_kind

    @cached_property
    def design(self) -> str:
        if self.layout.is_deferred and self.layout.stated:
            return self.layout.stated.describe()
        return "\n".join(f"{site}: {describe()}" for site, describe in self.layout.scope.designs.items())

    @property
    def marginalized(self) -> tuple[str, ...]:
        """The integrated sites, but for REML's coefficients."""
        return tuple(name for name in self.integrated if name not in self.flat)

    @property
    def standardised(self) -> dict[str, Blocks]:
        """The integrated sites whose coordinates are their standardised values."""
        names = [name for name in self.marginalized if name not in self.scored and not self.is_remote]
        return {name: self.layout.centred[name] for name in names if name in self.layout.centred}

    def likelihood_only(self) -> "Target":
        return self._with(prior=False, jacobian=False)

    def integrating(self, names: tuple[str, ...], flat: tuple[str, ...]) -> "Target":
        return self._with(integrated=names, flat=flat, scored=scored_sites(self, names))

    def unrestricted(self) -> "Target":
        """Without REML."""
        return self.integrating(self.marginalized, ())

    def _with(self, **changes: object) -> "Target":
        twin = copy(self)
        vars(twin).update(changes, _made={})
        return twin

    def data(self) -> Iterator[tuple[str, object]]:
        """What tells these data from others."""
        return data_of(self.model)

    def require_parameters(self) -> None:
        if not self.dimension:
            raise ModelError("The model has no parameters to infer. Declare one with ppl.assume, or fix fewer.")

    def value(self, x: Array) -> jax.Array:
        """Minus infinity where an argument of a distribution is out of range."""
        self.show(x)
        x = watched(x, recorded=self.adtype.compile)
        with running(self.on_cpu):
            return self._value(x)

    def value_and_gradient(self, x: Array) -> tuple[jax.Array, jax.Array]:
        self.show(x)
        return self.gradient(x)

    def values(self, xs: np.ndarray) -> np.ndarray:
        self.show_each(xs)
        return self.mapped(self._value, xs)

    def values_and_gradients(self, xs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.show_each(xs)
        return self.mapped_gradient(self.gradient, xs)

    def mapped_gradient(self, gradient: Gradient, *rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gradient.announce()
        return self.mapped(gradient.recording or gradient, *rows)

    def mapped(self, one: Function, *rows: object, most: int = _BLOCK) -> Any:
        """A function that `recorded` gave, on each row of its arguments."""
        return map_draws(one, rows, self.dimension, on_cpu=self.on_cpu, most=most)

    @property
    def gradient(self) -> Gradient:
        return self.once("gradient", lambda: Gradient(self.adtype, self.function, self.dimension, self.on_cpu))

    def once(self, name: Hashable, make: Callable[[], Made]) -> Made:
        """What `make` gives, kept for this routine. The next one traces afresh, and so sees any global that changed."""
        with self._making:
            if name not in self._made:
                self._made[name] = make()
            return self._made[name]

    def recorded(self, name: Hashable, function: Function, *examples: object) -> Function:
        """A `Recording` of a function of the model, or the function itself if the AD type compiles nothing."""
        if not self.adtype.compile:
            return function
        return self.once(name, lambda: Recording(function, *examples, on_cpu=self.on_cpu))

    def site_values(self, x: Array) -> dict[str, np.ndarray]:
        """Parameters and deterministic sites by name, for vectors along the last axis."""
        if is_traced(x):
            flat = jax.vmap(self._site_values)(x.reshape(-1, self.dimension)) if x.ndim > 1 else self._site_values(x)
        else:
            flat = self.mapped(self._sites, x.reshape(math.prod(x.shape[:-1]), self.dimension), most=MOST_REPORTED)
        kept = self.layout.of_kind("assume", "deterministic")
        return {v.name: array_module(x).reshape(flat[v.name], x.shape[:-1] + v.shape) for v in kept}

    def reported(self, evaluation: Evaluation) -> dict[str, ArrayLike]:
        """The values of the sites that a fit holds."""
        sites, kept = evaluation.sites, self.layout.of_kind("assume", "deterministic")
        return {v.name: sites[v.name].value if v.name in sites else np.full(v.shape, np.nan) for v in kept}

    def constrain(self, x: Array) -> dict[str, np.ndarray]:
        values = self.site_values(x)
        return {name: values[name] for name in self.layout.places}

    def value_moves(self, x: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """How the parameters' values, end to end, change along each column."""

        def chosen(sites: Mapping[str, Made]) -> list[Made]:
            return [sites[name] for name in self.layout.places]

        values = sites.part(chosen) if isinstance(sites := self._sites, Recording) else lambda x: chosen(sites(x))
        with running(self.on_cpu):
            return tangents(self.adtype, values, x, directions)

    def unconstrain(self, params: Mapping[str, ArrayLike], others: np.ndarray | None = None) -> np.ndarray:
        """`others` is a vector that supplies the parameters which `params` leaves out."""
        return self.layout.vector_for(self.model, params, others)

    def evaluation(self, x: Array, *, watched: bool = False, densities: bool = True) -> Evaluation:
        """The record of each site."""
        evaluation = FromStandardNormal(self.layout.free_values(jnp.asarray(x)), self.standardised, self.scored)
        return self.run(evaluation, x, watched=watched, densities=densities)

    def run(self, evaluation: Evaluation, x: Array, *, watched: bool = False, densities: bool = True) -> Evaluation:
        """Run the model under an evaluation whose parameters come from `x`."""
        evaluation.watched, evaluation.densities = watched, densities
        evaluation.run(self.model, self.asked_backend, eager=not (self.adtype.compile and is_traced(x)))
        self.layout.require_all_assumed(evaluation)
        return evaluation

    def share_of(self, *sites: Site) -> jax.Array:
        """The part of these sites' records that this density counts."""
        names = ["log_likelihood", *["log_prior"] * self.prior, *["log_jacobian"] * bool(self.jacobian)]
        everything = ["log_prior", "log_jacobian"]
        terms = [
            getattr(site, name)
            for site in sites
            if site.name not in self.flat
            for name in (everything if site.name in self.integrated else names)
        ]
        return reduce(jnp.add, [term for term in terms if isinstance(term, jax.Array)] or [jnp.zeros(())])

    def show(self, x: Array) -> None:
        """Let the user's contexts see the sites at a concrete point."""
        if not is_traced(x) and any(context.watches_sites for context in active()):
            with running(self.on_cpu):
                self.evaluation(x, watched=True)

    def show_each(self, xs: np.ndarray) -> None:
        for x in xs if active() else ():
            self.show(x)

    def total(self, evaluation: Evaluation, x: Array) -> jax.Array:
        """The log density, from a run of the model at x."""
        return minus_infinity_unless(True, self.share_of(*evaluation.sites.values()))

    @property
    def function(self) -> Callable[[jax.Array], jax.Array]:
        """The density, for use inside another function that is to be recorded or differentiated."""
        return value.inline if isinstance(value := self._value, Recording) else value

    @property
    def _value(self) -> Callable[[Array], jax.Array]:
        if self.adtype.compile:
            return self.once("value", lambda: self._recording.part(itemgetter(0)))
        return lambda x: self.total(self.evaluation(x), x)

    @property
    def _recording(self) -> Recording:
        """One trace gives both the density and the sites' values."""

        def run(x: jax.Array) -> tuple[jax.Array, dict[str, ArrayLike]]:
            return self.total(evaluation := self.evaluation(x), x), self.reported(evaluation)

        return self.once("recording", lambda: Recording(run, self._example, on_cpu=self.on_cpu))

    @property
    def _sites(self) -> Function:
        if self.adtype.compile and not self.scored:
            return self.once("sites", lambda: self._recording.part(itemgetter(1)))
        # The value of a scored site takes a search, which the density does without.
        return self.recorded("sites", self._site_values, self._example)

    @property
    def _example(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self.dimension,), float)

    def _site_values(self, x: Array) -> dict[str, ArrayLike]:
        return self.reported(self.evaluation(x, densities=False))
