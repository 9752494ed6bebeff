"""Any function of the parameters, with its uncertainty."""

from collections.abc import Callable, Iterator, Mapping

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy.sparse as sp
import xarray as xr
from jax.typing import ArrayLike

from ppl.ad.gradient import Gradient
from ppl.errors import DataError, ModelError, OptionError
from ppl.inference.arviz_versions import Fit
from ppl.inference.fitted import Fitted, labels_of
from ppl.inference.modes.result import ModeResult
from ppl.inference.summary.uncertainty import Quantities, tails
from ppl.messages.tables import TidyFrame
from ppl.messages.wording import listing, suggest
from ppl.modelling.model import Model
from ppl.reports.checks import require_covariance
from ppl.tracing.batches import map_draws
from ppl.tracing.freshness import refresh
from ppl.tracing.indexing import require_in_range
from ppl.tracing.recording import Recording, running

Function = Callable[[Mapping[str, jax.Array]], ArrayLike | Mapping[str, ArrayLike]]


class _Parameters(Mapping[str, jax.Array]):
    """Notes which are read, since only those need be differentiated or mapped over. A label gives its entry."""

    def __init__(self, values: Mapping[str, ArrayLike], posterior: xr.Dataset) -> None:
        self._values, self._posterior, self.read = values, posterior, dict[str, None]()

    def __getitem__(self, name: str) -> jax.Array:
        if name in self._values:
            self.read[name] = None
            return jnp.asarray(self._values[name])
        sites = [site for site in self._values if str(name).startswith(f"{site}[") and site in self._posterior]
        labels = {label: (site, i) for site in sites for i, label in enumerate(labels_of(self._posterior[site]))}
        if name not in labels:
            raise ModelError(
                f"The function reads {name!r}, which is not a parameter.{suggest(name, labels or self._values)} The "
                f"fit has {listing(labels or self._values, most=20)}."
            )
        return self[labels[name][0]].ravel()[labels[name][1]]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def hypothesis(model: Model, fit: "Fit | ModeResult", function: Function, *, level: float = 0.95) -> pd.DataFrame:
    """Any function of the parameters, with its uncertainty.

    A mode's errors are by the delta method, and its test is against 0. With draws, a comparison such as `lambda p:
    p["x"] > 0` gives its probability.

    Args:
        model: any model.
        fit: its mode, or its draws.
        function: takes the dict of parameters, and gives a number, an array or a dict of those, by `jax.numpy`. In that
            dict, a label such as "f[b]" gives one entry.
        level: the probability of the intervals.

    Returns:
        A frame with a row for each number that the function gives.
    """
    tails(level)
    if not callable(function):
        raise OptionError(f"function must be a function, such as lambda p: p['a'] - p['b'], but is {function!r}.")
    refresh(function)
    fitted = Fitted(model, fit)
    fitted.require_current()
    uncertainty = fitted.uncertainty()
    first = {name: draws[0] for name, draws in uncertainty.by_site(uncertainty.values[:, :1]).items()}
    with running():
        example = _named(function(parameters := _Parameters({**first, **fitted.given}, fitted.posterior)))
    if fitted.mode and not all(jnp.issubdtype(value.dtype, jnp.floating) for value in example.values()):
        raise OptionError(
            "At a mode the function must be smooth, and a comparison is not. Give the difference of its two sides, "
            "which is tested against 0; or use draws, for its probability."
        )
    read = [name for name in parameters.read if name not in fitted.given]
    if not read:
        raise OptionError(
            "The function reads no parameter that was estimated. Write such as lambda p: p['a'] / p['b']."
        )
    require_covariance(fitted, read)
    entries = np.concatenate([uncertainty.places[name] for name in read])

    def outputs(x: jax.Array) -> jax.Array:
        parts = zip(read, jnp.split(x, np.cumsum([np.size(first[name]) for name in read])[:-1]), strict=True)
        own = {name: part.reshape(np.shape(first[name])) for name, part in parts}
        results = _named(function(_Parameters({**first, **fitted.given, **own}, fitted.posterior)))
        return jnp.hstack([value.ravel() for value in results.values()], dtype=float)

    x = uncertainty.values[entries]
    with running():
        try:  # JAX would take the last entry in place of any beyond it
            require_in_range(jax.make_jaxpr(outputs)(x[:, 0]))
        except DataError as error:
            raise DataError(
                f"{error} Entries count from 0. To pick one by its label, write such as p['f[b]']."
            ) from None
    if fitted.mode:
        count = sum(value.size for value in example.values())
        # A product with the row would spread one entry's NaN to all the others.
        gradient = Gradient(fitted.adtype, lambda x, i: outputs(x)[i], len(entries), extras=(np.array(0),))
        found = [gradient(x[:, 0], np.array(i)) for i in range(count)]
        slopes = sp.vstack([sp.csr_array(np.asarray(slope)[None]) for _, slope in found], "csr")
        slopes = sp.csr_array((slopes.data, entries[slopes.indices], slopes.indptr), (count, len(uncertainty.values)))
        quantities = Quantities(np.array([[float(value)] for value, _ in found]), slopes)
    else:
        quantities = Quantities(map_draws(Recording(outputs, x[:, 0]), (x.T,), len(entries)).T)
    labels = [
        name + (f"[{', '.join(map(str, place))}]" if place else "")
        for name, value in example.items()
        for place in np.ndindex(value.shape)
    ]
    return TidyFrame(uncertainty.table(quantities, level, tests=True), None if "" in example else labels)


def _named(result: ArrayLike | Mapping[str, ArrayLike]) -> dict[str, jax.Array]:
    parts = result if isinstance(result, Mapping) else {"": result}
    if not parts or any(value is None for value in parts.values()):
        raise OptionError(f"The function must give a number, an array or a dict of those, but gives {result!r}.")
    return {str(name): jnp.asarray(value) for name, value in parts.items()}
