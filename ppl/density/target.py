"""The one interface through which inference sees a model."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from copy import copy
from functools import cached_property, reduce
from operator import itemgetter
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ppl.ad import ADType
from ppl.ad.base import require_adtype
from ppl.ad.gradient import Gradient, watched
from ppl.contexts.base import active
from ppl.contexts.site import Site
from ppl.data.array import array_module, is_traced
from ppl.density.imputed import FromScores, scored_sites
from ppl.density.layout import Layout
from ppl.distributions.validity import minus_infinity_unless
from ppl.errors import BackendError, ModelError
from ppl.modelling.evaluation import Evaluation
from ppl.modelling.model import Model, data_of, require_model
from ppl.ocl.selection import Backend, checked, usable_devices
from ppl.tracing.batches import largest_intermediate, map_draws
from ppl.tracing.recording import Recording, running

Built = TypeVar("Built")

_BLOCK = 16  # vectors; a kernel keeps the sums of this many in cache while it reads x once


class Target:
    """A log density of one unconstrained vector `x`. A plural method takes `xs`, with one vector in each row.

    `asked_backend` is the caller's choice, and `backend` and `device` say what really runs.
    """

    is_remote = False

    def __init__(self, model: Model, *, adtype: ADType, backend: Backend, jacobian: bool = True) -> None:
        require_model(model)
        require_adtype(adtype)
        self.model, self.adtype, self.jacobian, self.prior = model, adtype, jacobian, True
        self.integrated: tuple[str, ...] = ()  # sites whose prior and Jacobian always count
        self.scored: tuple[str, ...] = ()  # those of them whose coordinates are normal scores
        self.asked_backend = backend = checked(backend)
        if backend not in ("auto", "jax"):
            usable_devices(backend)
        self.layout = Layout(model, backend, allow_branches=not adtype.compile)
        self.dimension, scope = self.layout.dimension, self.layout.scope
        if backend not in ("auto", "jax") and not scope.likelihoods:
            raise BackendError(
                f"backend={backend!r} was asked for, but the model has no likelihood that runs on OpenCL. "
                "Observe one of the GLMs in ppl.distributions, or use backend='auto'."
            )
        self.design = "\n".join(f"{site}: {describe()}" for site, describe in scope.designs.items())
        self.on_cpu = bool(scope.devices)  # beside a kernel, JAX's part stays off its accelerator
        self.backend = "opencl" if scope.devices else "jax"
        self.device = ", ".join(sorted(d.name for d in scope.devices)) or jax.devices()[0].device_kind

    def likelihood_only(self) -> "Target":
        return self._with(prior=False, jacobian=False)

    def integrating(self, names: tuple[str, ...]) -> "Target":
        return self._with(integrated=names, scored=scored_sites(self, names))

    def _with(self, **changes: Any) -> "Target":
        twin = copy(self)
        vars(twin).pop("_programs", None)
        vars(twin).update(changes)
        return twin

    def data(self) -> Iterator[tuple[str, Any]]:
        """What tells these data from others."""
        return data_of(self.model)

    def require_parameters(self) -> None:
        if not self.dimension:
            raise ModelError("The model has no parameters to infer. Declare one with ppl.assume, or fix fewer.")

    def value(self, x: Any) -> jax.Array:
        """Minus infinity where an argument of a distribution is out of range."""
        self.show(x)
        x = watched(x, recorded=self.adtype.compile)
        if self.adtype.compile:
            return self._programs["value"](x)
        with running(self.on_cpu):
            return self._total(x)

    def value_and_gradient(self, x: Any) -> tuple[jax.Array, jax.Array]:
        self.show(x)
        return self.gradient(x)

    def values(self, xs: np.ndarray) -> np.ndarray:
        self.show_each(xs)
        return self.mapped("values", self.function, self._programs.get("value"), xs)

    def values_and_gradients(self, xs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.show_each(xs)
        return self.mapped_gradient("gradients", self.gradient, xs)

    def mapped_gradient(self, name: str, gradient: Gradient, *arguments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gradient.announce()
        one = gradient.recording.inline if gradient.recording else gradient
        return self.mapped(name, lambda row: one(*row), gradient.recording, arguments)

    def mapped(self, name: str, one: Callable[[Any], Any], recording: Recording | None, rows: Any) -> Any:
        """`one` on each row of an array or a tuple of them, in blocks that suit the arrays which `recording` makes.

        A name always stands for the same function, so it is traced once however many small batches follow.
        """
        cache: dict[str, Recording] = self.compiled(name, dict)
        if "draws" in cache:
            return _in_blocks(cache["draws"], rows)
        entries = max(self._entries, largest_intermediate(recording.jaxpr) if recording else 0)
        options: dict[str, Any] = {"compile": self.adtype.compile, "on_cpu": self.on_cpu, "most": _BLOCK}
        return map_draws(one, rows, entries, cache=cache, **options)

    @property
    def gradient(self) -> Gradient:
        """For a routine that compiles the gradient into a loop of its own, and keeps that loop with `compiled`."""
        return self.compiled("gradient", lambda: Gradient(self.adtype, self.function, self.dimension, self.on_cpu))

    def compiled(self, name: Hashable, build: Callable[[], Built]) -> Built:
        """What `build` gives, kept for as long as the model means the same."""
        key = (name, self.adtype)
        # Threads that build at once all use the first, since on CUDA each compilation may round in its own way.
        return self._programs[key] if key in self._programs else self._programs.setdefault(key, build())

    def site_values(self, x: Any) -> dict[str, Any]:
        """Parameters and deterministic sites by name, for vectors along the last axis."""
        kept = self.layout.of_kind("assume", "deterministic")

        def one(vector: jax.Array) -> dict[str, Any]:
            sites = self.evaluation(vector, densities=False).sites
            return {v.name: sites[v.name].value if v.name in sites else np.full(v.shape, np.nan) for v in kept}

        if is_traced(x):
            flat = jax.vmap(one)(x.reshape(-1, self.dimension)) if x.ndim > 1 else one(x)
        else:
            rows = x.reshape(math.prod(x.shape[:-1]), self.dimension)
            options: dict[str, Any] = {"compile": self.adtype.compile, "on_cpu": self.on_cpu}
            flat = map_draws(one, rows, self._entries, cache=self.model._cache, **options)
        return {v.name: array_module(x).reshape(flat[v.name], x.shape[:-1] + v.shape) for v in kept}

    def constrain(self, x: Any) -> dict[str, Any]:
        values = self.site_values(x)
        return {name: values[name] for name in self.layout.places}

    def unconstrain(self, params: Mapping[str, Any], others: np.ndarray | None = None) -> np.ndarray:
        """`others` is a vector that supplies the parameters which `params` leaves out."""
        return self.layout.vector_for(self.model, params, others)

    def evaluation(self, x: Any, *, watched: bool = False, densities: bool = True) -> Evaluation:
        """The record of each site."""
        evaluation = FromScores(self.layout.free_values(jnp.asarray(x)), self.scored)
        return self.run(evaluation, x, watched=watched, densities=densities)

    def run(self, evaluation: Evaluation, x: Any, *, watched: bool = False, densities: bool = True) -> Evaluation:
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
            getattr(site, name) for site in sites for name in (everything if site.name in self.integrated else names)
        ]
        return reduce(jnp.add, [term for term in terms if isinstance(term, jax.Array)] or [jnp.zeros(())])

    def show(self, x: Any) -> None:
        """Let the user's contexts see the sites at a concrete point."""
        if not is_traced(x) and any(context.watches_sites for context in active()):
            with running(self.on_cpu):
                self.evaluation(x, watched=True)

    def show_each(self, xs: np.ndarray) -> None:
        for x in xs if active() else ():
            self.show(x)

    def _total(self, x: jax.Array) -> jax.Array:
        return minus_infinity_unless(True, self.share_of(*self.evaluation(x).sites.values()))

    @property
    def function(self) -> Callable[[jax.Array], jax.Array]:
        """The density, for use inside another function that is to be recorded or differentiated."""
        return self._programs["value"].inline if self.adtype.compile else self._total

    @property
    def _entries(self) -> int:
        return self.dimension + sum(variable.size for variable in self.layout.variables.values())

    @cached_property
    def _programs(self) -> dict[Any, Any]:
        """Compiled code, kept on the model. Tracing again is cheap, and shows whether a global has changed."""
        programs: dict[Any, Any] = {"layout": self.layout}
        if not self.adtype.compile:
            return programs
        programs["value"] = Recording(self._total, jax.ShapeDtypeStruct((self.dimension,), float), on_cpu=self.on_cpu)
        key = (self.asked_backend, self.prior, self.jacobian, self.integrated)
        kept = self.model._cache.setdefault(key, programs)
        if kept is not programs and not kept["value"].same_as(programs["value"]):
            self.model._cache[key] = programs
        return self.model._cache[key]


def _in_blocks(recording: Recording, rows: Any) -> Any:
    """Replay a function of a block of rows. The last row fills the last block."""
    block: Any = recording.jaxpr.invars[0].aval
    count, size = len(jax.tree.leaves(rows)[0]), block.shape[0]
    blocks = np.minimum(np.arange(count + -count % size), count - 1).reshape(-1, size)
    found = [recording(jax.tree.map(itemgetter(taken), rows)) for taken in blocks]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *found)
