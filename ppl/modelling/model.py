"""`@model`, and the immutable `Model` that it makes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import wraps
from inspect import BoundArguments, isfunction, signature
from types import MappingProxyType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import pandas as pd
import xarray as xr
from jax.typing import ArrayLike

from ppl.contexts.base import active
from ppl.contexts.values import Given, Prefix
from ppl.data.array import Array
from ppl.data.labels import Labelled
from ppl.data.partitioned import Partitioned, current_client, needs_rows_here
from ppl.data.snapshot import as_array, map_parts, snapshot
from ppl.errors import ModelError
from ppl.messages.source import warn
from ppl.modelling.evaluation import Evaluation, FromPrior
from ppl.modelling.lazy import loaded, require_collected_once
from ppl.modelling.outline import Outline
from ppl.modelling.starts import OwnStarts
from ppl.tracing.constants import is_constant
from ppl.tracing.freshness import refreshed
from ppl.tracing.process import require_unforked


class Correlated(NamedTuple):
    """The sites that hold the scales of correlated effects, and their correlations below the diagonal."""

    scales: str
    correlations: str
    basis: np.ndarray  # a level's effects are this times the vector whose prior the site records


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A model function with a copy of its data. Make one by calling a function that is decorated with `@ppl.model`.

    Args:
        function: The function that makes the statements.
        arguments: Its data, by the names of its arguments.
    """

    function: Callable[..., object]
    arguments: Mapping[str, Any]
    _changes: tuple[tuple[str, Any], ...] = ()  # innermost first
    _cache: dict[object, Any] = field(default_factory=dict, init=False)  # checks passed, and data sent elsewhere

    def __post_init__(self) -> None:
        object.__setattr__(self, "arguments", MappingProxyType(dict(self.arguments)))

    def condition(self, values: Mapping[str, object]) -> "Model":
        """Return a model in which these sites are observed, so that their densities count as likelihood.

        Args:
            values: A value for each of the sites, by name.
        """
        return self._with("condition", _site_values(values))

    def fix(self, values: Mapping[str, object]) -> "Model":
        """Return a model in which these sites are constants, with no density.

        Args:
            values: A value for each of the sites, by name.
        """
        return self._with("fix", _site_values(values))

    def prefix(self, name: str) -> "Model":
        """Return a model whose sites have longer names, so that it can be used twice inside another.

        Args:
            name: What goes in front: the site "a" becomes "name.a".
        """
        return self._with("prefix", name)

    @property
    def _integrated(self) -> list[str]:
        """The sites that modes integrate out, unless `marginalize` is given."""
        return []

    @property
    def _learnt(self) -> list[object] | None:
        """What the model took from other data than its arguments, as JSON. A fit applies only if this is the same."""
        return None

    @property
    def _class_values(self) -> dict[str, list[float]]:
        """For a site that observes classes, what stands for them in results, if its outcome does not say."""
        return {}

    @property
    def _unestimable(self) -> list[str]:
        """Why the data leave some parameters open, for a mode to say."""
        return []

    @property
    def _correlated(self) -> dict[str, Correlated]:
        """The covariances that the model states, by the site of their effects."""
        return {}

    @property
    def _coefficients(self) -> list[str] | None:
        """The sites that REML integrates out, if the model knows them."""
        return None

    @property
    def _outline(self) -> Outline | None:
        """For a summary, if the model knows what its sites are for."""
        return None

    @property
    def _columns(self) -> Mapping[str, pd.Series] | None:
        """Of the frame that its arguments were made from, if there was one."""
        return None

    @property
    def _starts(self) -> Callable[[Mapping[str, ArrayLike]], OwnStarts] | None:
        """If the model can find its own starts, given the values of some sites."""
        return None

    def _require_mode(self) -> None:
        """Raises if the model knows that its mode would mislead."""

    def _migrated(self, posterior: xr.Dataset) -> xr.Dataset:
        """A stored fit's draws, as this release would have made them."""
        return posterior

    def _with(self, verb: str, detail: object) -> "Model":
        return replace(self, _changes=(*self._changes, (verb, detail)))

    def __call__(self, *, seed: int | None = None) -> Any:
        """Inside another model, run as a submodel. Elsewhere, run once with parameters drawn from their priors."""
        if not any(isinstance(context, Evaluation) for context in active()):
            return FromPrior(seed).run(self).returned
        with refreshed(dict(self.arguments), body=self.function), ExitStack() as stack:
            for verb, detail in reversed(self._changes):
                stack.enter_context(Prefix(detail) if verb == "prefix" else Given(verb, detail))
            # Fresh containers, so that a model which edits one is the same model next time.
            bound = BoundArguments(signature(self.function), _fresh(self.arguments))
            return self.function(*bound.args, **bound.kwargs)

    def __repr__(self) -> str:
        given = ", ".join(
            f"{name}: {value.shape}" if hasattr(value, "shape") else name for name, value in self.arguments.items()
        )
        changes = "".join(
            f".{verb}({detail if verb == 'prefix' else ', '.join(detail)})" for verb, detail in self._changes
        )
        return f"<Model {getattr(self.function, '__name__', 'model')}({given}){changes}>"

    def __reduce__(self) -> tuple[object, ...]:
        # By value: the function's name in its module belongs to the decorator's result, so pickle cannot find it.
        file = self.function.__code__.co_filename if isfunction(self.function) else ""
        return _unpickled, (cloudpickle.dumps(self.function), dict(self.arguments), self._changes, type(self), file)

    def __copy__(self, memo: object = None) -> "Model":
        return replace(self)

    __deepcopy__ = __copy__


def _unpickled(
    pickled: bytes, arguments: Mapping[str, Any], changes: Any, kind: type[Model] = Model, file: str = ""
) -> Model:
    function = cloudpickle.loads(pickled)
    if file and function.__code__.co_filename == "<dynamic-code>":  # cloudpickle's name, which errors would cite
        function.__code__ = function.__code__.replace(co_filename=file)
    return kind(function, arguments, changes)


def model(function: Callable[..., object]) -> Callable[..., Model]:
    """Decorate a function of data, so that calling it copies the data and returns a `Model`.

    Args:
        function: It states the model with `assume`, `observe` and the other statements.
    """

    @wraps(function)
    def bind(*args: object, **kwargs: object) -> Model:
        given = signature(function).bind(*args, **kwargs).arguments
        arguments = _snapshot(given)
        require_collected_once(given, arguments)
        return _with_dask_loaded(Model(function, arguments))

    return bind


def require_model(value: object) -> None:
    require_unforked()
    if hasattr(value, "posterior") or hasattr(value, "_posterior"):
        raise ModelError(
            "Expected a model, but got a fit. Pass the model first, and then its fit. To compare fits, write "
            "ppl.compare({'a': (model, fit), 'b': (other_model, other_fit)})."
        )
    if not isinstance(value, Model):
        raise ModelError(
            f"Expected a Model, but got {value!r}. Decorate the function with @ppl.model, "
            "then call it with its data: ppl.sample(my_model(x, y))."
        )


def with_data(source: Model, change: Callable[[str, Any], object]) -> Model:
    """A model whose every table and array has been through `change(path, array)`."""

    def visit(path: str, value: object) -> Any:
        if isinstance(value, Labelled):
            return change(path, value)
        return map_parts(lambda key, part: visit(f"{path}[{key!r}]", part), value)

    return replace(source, arguments={name: visit(name, value) for name, value in source.arguments.items()})


def data_of(source: Model) -> Iterator[tuple[str, Any]]:
    """Every table and array bound to the model, conditioned and fixed values included."""
    found: dict[str, Any] = {}
    with_data(source, found.setdefault)
    yield from found.items()
    for verb, values in source._changes:
        for name, value in {} if verb == "prefix" else values.items():
            if isinstance(value, Labelled):
                yield f"{verb}[{name!r}]", value


def _with_dask_loaded(source: Model) -> Model:
    """Rows stay on a cluster if there is one, unless they are in an xarray object."""
    lazy = {path: data.collection for path, data in data_of(source) if isinstance(data, Partitioned)}
    labelled = {path: one for path, one in lazy.items() if isinstance(one, xr.DataArray)}
    if current_client():
        lazy = labelled
    elif len(lazy) > len(labelled):
        warn(
            "There is no distributed.Client, so these Dask data are loaded into this process. Start one first to "
            "leave the rows on its workers, or call .compute() once on their table to load them without this warning.",
            UserWarning,
        )
    if not lazy:
        return source
    found = loaded(lazy)
    return with_data(source, lambda path, data: snapshot(found[path]) if path in found else data)


def _snapshot(value: object) -> Any:
    """A submodel's argument may be a parameter, which must not be mistaken for data."""
    if isinstance(value, dict | tuple):
        return map_parts(lambda _, part: _snapshot(part), value)
    return snapshot(value) if is_constant(value) else value


def _fresh(value: Any) -> Any:
    if isinstance(value, Partitioned):
        raise needs_rows_here()
    return map_parts(lambda _, part: _fresh(part), value)


def _site_values(values: Mapping[str, object]) -> dict[str, Array]:
    if not isinstance(values, Mapping):
        raise ModelError(f"condition and fix take a dict of values by site name, but got {type(values).__name__}.")
    return {name: _snapshot(as_array(np.asarray(v) if np.isscalar(v) else v)) for name, v in values.items()}
