"""Read fits of bde5d28, which dropped an ordered outcome's unused classes, and the "N." of "N. Korea"."""

import json
import re
from typing import Any

import numpy as np
import xarray as xr

from ppl.formulas.recipe import Recipe
from ppl.inference.results import as_coordinate
from ppl.inference.tables import CLASSES, LEARNT

_INITIAL = re.compile(r"(?:^|(?<=[\[:]))(?:[A-Z]\.)+")
_FAR = 1e3  # a cut this far out leaves its class no probability


def migrated(recipe: Recipe, prefix: str, posterior: xr.Dataset) -> xr.Dataset:
    """The fit's draws, with its record of what the formula learnt, as this release would have made them."""
    tables = json.loads(posterior.attrs.get("tables", "{}"))
    if LEARNT not in tables or CLASSES in tables:  # only later releases record the classes' values
        return posterior
    (outcome, classes, *encoders), (_, own_classes, *own_encoders) = tables[LEARNT], recipe.learnt
    cuts = recipe.cuts
    were_dropped = classes != own_classes and classes == [label for label in own_classes if label in classes]
    if cuts and were_dropped and prefix + cuts.name in posterior:
        old = posterior[prefix + cuts.name]
        ends = np.full((*old.shape[:-1], 1), _FAR)
        below = np.cumsum(np.isin(own_classes, classes))[:-1]  # the fitted classes below each cut
        values = np.concatenate([old.values[..., :1] - ends, old, old.values[..., -1:] + ends], -1)[..., below]
        values += 1e-12 * np.arange(len(below))  # cuts must increase
        dim, (labels,) = old.dims[-1], cuts.dims.values()
        posterior = posterior.drop_dims([dim]).assign({old.name: (old.dims, values)}).assign_coords({dim: labels})
        classes, tables["y"] = own_classes, [[tables["y"][0][0], own_classes]]
    labels, own_labels = ([encoder[0] for encoder in each] for each in (encoders, own_encoders))
    if labels != own_labels and _without_initials(labels) == _without_initials(own_labels):
        encoders = [[own, state] for own, (_, state) in zip(own_labels, encoders, strict=True)]
        coords = {prefix + dim: as_coordinate(own) for dim, own in recipe.dims.items()}
        posterior = posterior.assign_coords({dim: own for dim, own in coords.items() if dim in posterior.dims})
    return posterior.assign_attrs(tables=json.dumps(tables | {LEARNT: [outcome, classes, *encoders]}))


def _without_initials(labels: list[Any] | str) -> list[Any] | str:
    return list(map(_without_initials, labels)) if isinstance(labels, list) else _INITIAL.sub("", labels)
