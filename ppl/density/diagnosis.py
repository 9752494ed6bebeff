"""Say why a density or its gradient is not finite."""

from functools import singledispatch
from typing import Any

import jax.numpy as jnp
import numpy as np

from ppl.ad.gradient import Gradient
from ppl.contexts.site import Site
from ppl.data.labels import columns_of
from ppl.density.target import Target
from ppl.errors import DataError, ModelError, PPLError
from ppl.messages.wording import row_number
from ppl.modelling.checks import bad_data_in
from ppl.tracing.recording import running


@singledispatch
def diagnosis(target: Target, point: np.ndarray, tries: int) -> PPLError:
    opening = f"No finite starting point in {tries} {'try' if tries == 1 else 'tries'}"
    advice = "Look at the values with ppl.DebugContext, or pass a good point as init=."
    with running():
        sites = list(target.evaluation(point, watched=True).sites.values())
    outcomes = [column.name for site in sites if site.kind == "observe" for column in columns_of(site.value)]
    for site in sites:
        if not np.isfinite(term := float(target.share_of(site))):
            found = f"{opening}: the value of the log density at site {site.name!r} is {term}{_first_bad_entry(site)}."
            if site.kind != "assume" and (bad_data := bad_data_in(target.model, outcomes)):
                return DataError(f"{found} The likely cause: {bad_data}\n  {site.source}")
            return ModelError(f"{found} An argument or the outcome is out of range. {advice}\n  {site.source}")
    for site in sites:

        def term_of_site(x: Any, name: str = site.name) -> Any:
            return target.share_of(target.evaluation(x).sites[name])

        gradient = np.asarray(Gradient(target.adtype, term_of_site, target.dimension)(point)[1])
        if not np.isfinite(gradient).all():
            return ModelError(
                f"{opening}: at site {site.name!r} the value is finite but the gradient is not. "
                "Look for sqrt, log or a "
                f"power at 0, even in the unused branch of jnp.where. {advice}\n  {site.source}"
            )
    return ModelError(f"{opening}: each site is finite, but their sum overflows. {advice}")


def _first_bad_entry(site: Site) -> str:
    if site.kind == "summed" and np.ndim(site.value) and len(units := np.flatnonzero(np.isnan(site.value))):
        place = f"group {site.dims[0][1][units[0]]!r}" if site.dims else f"row {row_number(units[0])}"
        return f", first at {place}, where no value is possible" * (len(units) < len(site.value))
    if site.kind != "observe":
        return ""
    bad = np.argwhere(~np.isfinite(np.atleast_1d(site.distribution.log_prob(jnp.asarray(site.value)))))
    if not len(bad) or not np.ndim(site.value):
        return ""
    return f", first at row {row_number(bad[0, 0])}, where y is {np.asarray(site.value)[bad[0, 0]]}"
