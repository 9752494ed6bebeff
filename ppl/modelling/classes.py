"""A model computes with the codes of an outcome's classes, and results show the numbers that they stand for."""

from collections.abc import Iterable, Mapping
from numbers import Real

import numpy as np
from numpyro.distributions import constraints

from ppl.contexts.site import Site
from ppl.data.checks import innermost
from ppl.data.labels import columns_of
from ppl.distributions.bounds import limits
from ppl.modelling.model import Model
from ppl.tracing.constants import is_constant

ClassValues = Mapping[str, list[float]]  # by site


def class_values(model: Model, statements: Iterable[Site]) -> ClassValues:
    """For the sites that observe a Categorical of numbers, with a class for each."""
    found = {}
    for site in (site for site in statements if site.kind == "observe"):
        labels = next((column.categories for column in columns_of(site.value)), None)
        if labels and all(isinstance(label, Real) and not isinstance(label, bool) for label in labels):
            support = innermost(site.distribution.support)
            if support is constraints.boolean or isinstance(support, constraints.integer_interval):
                high = limits(support)[1]
                if is_constant(high) and np.all(high == len(labels) - 1):
                    found[site.name] = np.array(labels).tolist()
    return found | model._class_values


def decoded(outcomes: Mapping[str, np.ndarray], classes: ClassValues) -> dict[str, np.ndarray]:
    """A missing label stays NaN."""

    def values_of(codes: np.ndarray, values: list[float]) -> np.ndarray:
        if not (is_missing := np.isnan(codes)).any():
            return np.array(values)[codes.astype(int)]
        return np.array([*values, np.nan])[np.where(is_missing, -1, codes).astype(int)]

    return {name: values_of(np.asarray(y), classes[name]) if name in classes else y for name, y in outcomes.items()}
