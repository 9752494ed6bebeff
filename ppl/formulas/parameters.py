"""A formula's sites: their names, their labels, and their priors, by default or as the user replaces them."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from inspect import signature
from itertools import chain, count
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import Distribution

from ppl import distributions as dist
from ppl.distributions.bounds import limits
from ppl.errors import ModelError, OptionError
from ppl.formulas.correlations import Correlations
from ppl.messages.wording import listing, suggest
from ppl.modelling.statements import assume

SLOPES = "slopes"  # in priors, all the coefficients but the intercept
SlopesPrior = Callable[[int], ArrayLike]  # given their number, it makes them


class Parameter(NamedTuple):
    name: str
    prior: Distribution
    dims: dict[str, list[Any]]
    is_default: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.dims.values()))

    def value(self) -> jax.Array:
        return assume(self.name, self.prior, dims=self.dims)


class Parameters:
    """Gives every site and dim a name of its own, and every site the user's prior if there is one."""

    def __init__(self, priors: Mapping[str, Distribution] | None) -> None:
        if not isinstance(priors, Mapping | None):
            raise OptionError("priors must be a dict by site or term, such as {'x': dist.Normal(0, 1)}.")
        self._as_given = dict(priors or {})
        # One in backticks is the term's own, if "slopes" is there too.
        in_order = sorted(self._as_given.items(), key=lambda item: "`" in str(item[0]))
        self._priors = {_key(name): (name, prior) for name, prior in in_order}
        self._taken = {"chain", "draw"}
        self.listed: list[Parameter] = []

    def claim(self, wanted: str, otherwise: str | None = None) -> str:
        """netCDF has no room for a slash in a name."""
        choices = [name.replace("/", "÷") for name in (wanted, otherwise or wanted)]
        name = next(n for n in chain(choices, (f"{choices[0]}_{i}" for i in count(2))) if n not in self._taken)
        self._taken.add(name)
        return name

    def is_given(self, term: str) -> bool:
        return _key(term) in self._priors

    def share_slopes(self, prefixes: list[str]) -> None:
        """The prior of "slopes" is that of each of these predictors, unless it has its own."""
        if SLOPES in self._as_given:
            self._as_given = {prefix + SLOPES: self._as_given[SLOPES] for prefix in prefixes} | self._as_given
            self._use(SLOPES)

    def of_slopes(self, prefix: str, terms: list[str]) -> Distribution | SlopesPrior | None:
        """The prior that is given for all of a predictor's `terms` at once."""
        if (name := prefix + SLOPES) not in self._as_given:
            return None
        prior, names = _for_slopes(name, self._as_given[name]), {*terms, *(parameter.name for parameter in self.listed)}
        if name in names and terms != [name] and isinstance(prior, Distribution) and f"`{name}`" not in self._as_given:
            raise OptionError(
                f"priors has {name!r}, which could mean the term of that name, or all the slopes. For the term, write "
                f"'`{name}`'. For all, give both, or rename the column."
            )
        self._use(name)
        return prior

    def common_prior(self, prefix: str) -> Distribution | None:
        """That prior, if it is a distribution."""
        return prior if isinstance(prior := self._as_given.get(prefix + SLOPES), Distribution) else None

    def _use(self, name: str) -> None:
        self._priors = {key: given for key, given in self._priors.items() if given[0] != name}

    def add(
        self,
        name: str,
        default: Distribution,
        dims: dict[str, list[Any]],
        term: str | None = None,
        shared: Distribution | None = None,
    ) -> Parameter:
        """`name` is one that has been claimed. A prior for `term` applies if no other site has that name.

        `shared` is the user's prior for any site that has none of its own.
        """
        wanted = [name, term] if term and term not in self._taken else [name]
        keys = [key for key in map(_key, wanted) if key in self._priors]
        prior = _fitted_to(default, *self._priors.pop(keys[0]), dims) if keys else shared or default
        self.listed.append(Parameter(name, prior, dims, is_default=not (keys or shared)))
        return self.listed[-1]

    def require_all_used(self) -> None:
        names = [parameter.name for parameter in self.listed]
        for name, _ in self._priors.values():
            near = suggest(name, [*names, SLOPES])
            raise OptionError(
                f"priors has {name!r}, which is no site or term whose prior can be set.{near} "
                f"There are {listing(names, most=20)}, and {SLOPES!r} for all the slopes."
            )


def _key(name: object) -> str:
    """A call may be spaced and quoted in any way."""
    text = str(name).replace("`", "").replace("/", "÷")
    return re.sub(r"\s", "", text).replace("^", "**").replace('"', "'") if "(" in text else text


def _for_slopes(name: str, prior: object) -> Distribution | SlopesPrior:
    if isinstance(prior, Distribution) and not prior.shape():
        return prior
    if callable(prior) and not isinstance(prior, Distribution | type):
        with suppress(TypeError, ValueError):
            signature(prior).bind(1)
            return prior
    given = f"has shape {prior.shape()}" if isinstance(prior, Distribution) else f"is {prior!r}"
    raise OptionError(
        f"The prior of {name!r} {given}. Give a distribution of one number, such as dist.Normal(0, 1), or a function "
        "of the number of slopes that returns them, as lambda n: ppl.assume('b', ..., shape=n) does."
    )


def _fitted_to(default: Distribution, name: str, prior: object, dims: dict[str, list[Any]]) -> Distribution:
    shape = tuple(map(len, dims.values()))
    if not isinstance(prior, Distribution):
        raise OptionError(f"The prior of {name!r} must be a distribution, such as dist.Normal(0, 1), not {prior!r}.")
    if isinstance(default, Correlations):
        size = default.dimension
        if not isinstance(prior, dist.LKJ | dist.LKJCholesky) or prior.shape() != (size, size):
            raise ModelError(f"The prior of {name!r} must be dist.LKJ({size}, concentration).")
        factor = prior.base_dist if isinstance(prior, dist.LKJ) else prior
        return Correlations(size, float(np.asarray(factor.concentration)))
    if isinstance(default, dist.Ordered) and not prior.event_shape:
        return dist.Ordered(prior, shape[0])
    if prior.shape() not in ((), shape):
        raise ModelError(f"The prior of {name!r} has shape {prior.shape()}, but the site has shape {shape}.")
    low, high = limits(default.support)
    if isinstance(default, dist.Uniform | dist.Beta) and ((own := limits(prior.support))[0] < low or own[1] > high):
        raise ModelError(
            f"{name!r} lies between {low:g} and {high:g}, and its prior must too. Use such as dist.Uniform."
        )
    if np.any(np.asarray(getattr(prior.support, "lower_bound", -np.inf)) < low):
        raise ModelError(f"{name!r} is positive, and its prior must be too. Use such as dist.HalfNormal.")
    return prior


def described(prior: Distribution | ArrayLike) -> str:
    """Such as "Normal(0, [2.5, 0.13])"."""
    if isinstance(prior, Correlations):
        return f"LKJ({prior.dimension}, {described(prior.concentration)})"
    if isinstance(prior, dist.Ordered):
        return f"Ordered({described(prior.base)})"
    if isinstance(prior, Distribution):
        own = [getattr(prior, name) for name in prior.arg_constraints]
        is_wrapper = hasattr(prior, "base_dist") and set(prior.arg_constraints) <= {"low", "high"}
        return f"{type(prior).__name__}({', '.join(map(described, [prior.base_dist, *own] if is_wrapper else own))})"
    values = [f"{value + 0:.3g}" for value in np.ravel(prior)]
    return values[0] if len(set(values)) == 1 else f"[{listing(values)}]"
