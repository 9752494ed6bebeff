"""A prior for all of a predictor's slopes that is a function with statements of its own, as a horseshoe is."""

import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution

from ppl.contexts.site import Site
from ppl.contexts.values import Rewriter
from ppl.errors import ModelError
from ppl.formulas.parameters import SLOPES, Parameter, Parameters, SlopesPrior
from ppl.modelling.evaluation import FromUnconstrained
from ppl.modelling.model import Model
from ppl.modelling.outline import Role
from ppl.modelling.statements import deterministic


class _Renamed(Rewriter):
    """As the formula's other sites are, so that one function can serve several predictors."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def rewrite(self, site: Site) -> Site:
        dims = tuple((self._prefix + dim, labels) for dim, labels in site.dims)
        return replace(site, name=self._prefix + site.name, dims=dims)


class SlopesFunction:
    """Gives the values of `slopes`, and keeps them with the draws under their own names."""

    def __init__(self, function: SlopesPrior, slopes: list[Parameter], sites: Parameters, prefix: str) -> None:
        self._function, self._slopes, self._prefix = function, slopes, prefix
        self._ends = np.cumsum([0, *(math.prod(slope.shape) for slope in slopes)]).tolist()
        self.title = f"The prior of '{prefix}{SLOPES}'"
        self.roles: dict[str, Role] = {slope.name: "coefficient" for slope in slopes}
        trial = FromUnconstrained(lambda _, shape: jnp.zeros(shape))
        trial.densities = False
        for name, site in trial.run(self._vector, on_host=True).sites.items():
            if site.kind in ("observe", "factor"):
                raise ModelError(f"{self.title} has a likelihood, {name!r}. Use only ppl.assume and ppl.deterministic.")
            if sites.claim(name) != name:
                raise ModelError(f"{self.title} has a site {name!r}, a name that is taken. Rename it in the function.")
            self.roles[name] = "effect" if np.ndim(site.value) else "scale"
        if not any(site.kind == "assume" for site in trial.sites.values()):
            raise ModelError(f"{self.title} has no parameter. Make the slopes with ppl.assume.")

    def _vector(self) -> jax.Array:
        count = self._ends[-1]
        with _Renamed(self._prefix):
            vector = self._function(count)
            vector = vector() if isinstance(vector, Model) else vector  # the function may be a @ppl.model
        if isinstance(vector, Distribution) or np.shape(vector) != (count,):
            given = f"shape {np.shape(vector)}" if hasattr(vector, "dtype") else type(vector).__name__
            raise ModelError(
                f"{self.title} must return the {count} slopes as one vector, but returns {given}. Make them with "
                "ppl.assume(..., shape=n)."
            )
        return jnp.asarray(vector, float)

    def __call__(self) -> list[jax.Array]:
        parts = zip(self._slopes, jnp.split(self._vector(), self._ends[1:-1]), strict=True)
        return [deterministic(slope.name, part.reshape(slope.shape), dims=slope.dims) for slope, part in parts]

    def descriptions(self) -> dict[str, str]:
        """Such as "horseshoe(20)[3:5]"."""
        name = getattr(self._function, "__name__", "")
        call = f"{name if name.isidentifier() else SLOPES}({self._ends[-1]})"
        places = zip(self._slopes, self._ends, self._ends[1:], strict=False)
        return {slope.name: f"{call}[{f'{start}:{end}' if slope.dims else start}]" for slope, start, end in places}
