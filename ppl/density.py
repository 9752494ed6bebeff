"""A model as a function of one unconstrained vector. All inference sees the model through this."""

import math
from collections.abc import Callable, Mapping
from copy import copy
from functools import cached_property, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.ad import ADType, AutoReverse
from ppl.ad.base import require_adtype
from ppl.ad.gradient import Gradient, watched
from ppl.batches import map_draws
from ppl.contexts.base import active
from ppl.contexts.site import Site
from ppl.data.snapshot import as_array, is_traced
from ppl.distributions.validity import minus_infinity_unless
from ppl.errors import BackendError, DataError, ModelError
from ppl.evaluation import Evaluation, FromUnconstrained, given_value, require_known, transform_of
from ppl.layout import Layout, by_labels
from ppl.models import Model, require_model
from ppl.ocl.device import Device, default_device, require_usable
from ppl.ocl.selection import Backend, checked
from ppl.tracing import Recording, running


class LogDensity:
    """The log density on the unconstrained space. `jacobian=False` gives the one whose maximum is the MAP.

    `backend` ("opencl" or "jax") and `device` say what really runs.
    """

    def __init__(
        self, model: Model, *, adtype: ADType = AutoReverse(), backend: Backend = "auto", jacobian: bool = True
    ) -> None:
        require_model(model)
        require_adtype(adtype)
        self.model, self.adtype, self.jacobian = model, adtype, jacobian
        self._asked = backend = checked(backend)
        if isinstance(backend, Device) or backend == "opencl":
            require_usable(backend) if isinstance(backend, Device) else default_device()
        self._layout = layout = Layout(model, backend, allow_branches=not adtype.compile)
        self.dimension = layout.dimension
        if backend not in ("auto", "jax") and not layout.scope.likelihoods:
            raise BackendError(
                f"backend={backend!r} was asked for, but the model has no likelihood that runs on OpenCL. "
                "Observe one of the GLMs in ppl.distributions, or use backend='auto'."
            )
        self._on_cpu = bool(layout.scope.devices)
        self.backend = "opencl" if layout.scope.devices else "jax"
        self.device = ", ".join(sorted(d.name for d in layout.scope.devices)) or jax.devices()[0].device_kind

    def logdensity(self, x: Any) -> jax.Array:
        """Minus infinity where an argument of a distribution is out of range."""
        x = watched(self._point(x), recorded=self.adtype.compile)
        if self.adtype.compile:
            return self._programs["value"](x)
        with running(self._on_cpu):
            return self._total(x)

    def logdensity_and_gradient(self, x: Any) -> tuple[jax.Array, jax.Array]:
        return self._gradient(self._point(x))

    def constrain(self, x: Any) -> dict[str, Any]:
        """The parameters by name. `x` may have leading axes."""
        values = self._values(self._vector(x, batched=True))
        return {name: values[name] for name in self._layout.places}

    def unconstrain(self, params: Mapping[str, Any]) -> np.ndarray:
        """The vector for constrained values given by name."""
        return self._unconstrain(params, None)

    # The rest serves ppl.inference.

    _prior = True

    def _likelihood_only(self) -> "LogDensity":
        twin = copy(self)
        vars(twin).pop("_programs", None)
        twin._prior = twin.jacobian = False
        return twin

    def _evaluate(self, x: Any, *, show: bool = False, densities: bool = True) -> Evaluation:
        evaluation = self._layout.evaluation_at(jnp.asarray(x))
        evaluation.watched, evaluation.densities = show, densities
        evaluation.run(self.model, self._asked, eager=not (self.adtype.compile and is_traced(x)))
        self._layout.require_all_assumed(evaluation)
        return evaluation

    def _sum(self, *sites: Site) -> jax.Array:
        """This density's share of the sites' records."""
        names = ["log_likelihood", *["log_prior"] * self._prior, *["log_jacobian"] * bool(self.jacobian)]
        terms = [getattr(site, name) for site in sites for name in names]
        return reduce(jnp.add, [term for term in terms if isinstance(term, jax.Array)] or [jnp.zeros(())])

    def _total(self, x: jax.Array) -> jax.Array:
        return minus_infinity_unless(True, self._sum(*self._evaluate(x).sites.values()))

    @cached_property
    def _programs(self) -> dict[Any, Any]:
        """Compiled code, kept on the model. Tracing again is cheap, and shows whether a global has changed."""
        programs: dict[Any, Any] = {"layout": self._layout}
        if not self.adtype.compile:
            return programs
        programs["value"] = Recording(self._total, jax.ShapeDtypeStruct((self.dimension,), float), on_cpu=self._on_cpu)
        key = (self._asked, self._prior, self.jacobian)
        if key not in self.model._cache or not self.model._cache[key]["value"].same_as(programs["value"]):
            self.model._cache[key] = programs
        return self.model._cache[key]

    def _cached(self, key: Any, build: Callable[[], Any]) -> Any:
        key = (key, self.adtype)
        if key not in self._programs:
            self._programs[key] = build()
        return self._programs[key]

    @property
    def _gradient(self) -> Gradient:
        f = self._programs["value"].inline if self.adtype.compile else self._total
        return self._cached("gradient", lambda: Gradient(self.adtype, f, self.dimension, self._on_cpu))

    def _vector(self, x: Any, batched: bool = False) -> Any:
        x = as_array(x)
        if (x.shape[-1:] if batched else x.shape) != (self.dimension,):
            raise DataError(f"x has shape {x.shape}, but the model has {self.dimension} unconstrained parameters.")
        return x.astype(float) if is_traced(x) else np.asarray(x, float)

    def _point(self, x: Any) -> Any:
        x = self._vector(x)
        if not is_traced(x) and any(context.watches_sites for context in active()):
            with running(self._on_cpu):
                self._evaluate(x, show=True)
        return x

    def _values(self, x: Any) -> dict[str, Any]:
        """Parameters and deterministic sites, for vectors along the last axis."""
        kept = self._layout.of_kind("assume", "deterministic")

        def one(vector: jax.Array) -> dict[str, Any]:
            sites = self._evaluate(vector, densities=False).sites
            return {v.name: sites[v.name].value if v.name in sites else np.full(v.shape, np.nan) for v in kept}

        if is_traced(x):
            flat = jax.vmap(one)(x.reshape(-1, self.dimension)) if x.ndim > 1 else one(x)
            return {v.name: jnp.reshape(flat[v.name], x.shape[:-1] + v.shape) for v in kept}
        entries = self.dimension + sum(variable.size for variable in self._layout.variables.values())
        rows = x.reshape(math.prod(x.shape[:-1]), self.dimension)
        results = map_draws(
            one, rows, entries, compile=self.adtype.compile, cache=self.model._cache, on_cpu=self._on_cpu
        )
        return {v.name: results[v.name].reshape(x.shape[:-1] + v.shape) for v in kept}

    def _unconstrain(self, params: Mapping[str, Any], others: np.ndarray | None) -> np.ndarray:
        """`others` is a vector that supplies the parameters which `params` leaves out."""
        require_known(params, self._layout.variables)
        params = by_labels(params, self._layout.variables)
        vector = np.zeros(self.dimension) if others is None else others.copy()

        def free(site: Site, shape: tuple[int, ...]) -> jax.Array:
            place = self._layout.places[site.name][0]
            if site.name in params or others is None:
                value, support = given_value(site, params), site.distribution.support
                vector[place] = np.ravel(transform_of(site).inv(value))
                if not (np.all(support(value)) and np.isfinite(vector[place]).all()):
                    raise DataError(f"the value given, {np.asarray(value)}, is not inside its support, {support!r}.")
            return jnp.asarray(vector[place].reshape(shape))

        evaluation = FromUnconstrained(free)
        evaluation.densities = False
        with running():
            evaluation.run(self.model)
        return vector


def require_parameters(density: LogDensity) -> None:
    if not density.dimension:
        raise ModelError("The model has no parameters to infer. Declare one with ppl.assume, or fix fewer.")
