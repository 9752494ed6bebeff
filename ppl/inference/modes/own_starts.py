"""Search from each of the starts that a model finds for itself, as a nonlinear formula does."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike

from ppl.density.start import own_starts, require_priors
from ppl.density.target import Target
from ppl.errors import ModelError, OptionError
from ppl.inference.marginal.sites import structure_of
from ppl.inference.modes import choice, wording
from ppl.inference.modes.direct import DirectSearch
from ppl.inference.modes.options import Options
from ppl.inference.modes.tops import Top
from ppl.modelling.variables import by_labels


class Remarks(NamedTuple):
    notes: list[str]
    problems: list[str]


def remarks(target: Target) -> Remarks:
    """What the choice of starts adds to a mode's own."""
    return target.once("remarks", lambda: Remarks([], []))


def inits_of(target: Target, options: Options) -> list[Mapping[str, ArrayLike]]:
    """The model's own, or none. Those that keep to `init` come first, and the others guard against a poor one."""
    require_priors(target)
    if target.flat and target.model._starts:
        raise OptionError(
            "REML needs a predictor that is linear in the coefficients, and a nonlinear formula's is not. Leave out "
            "reml=."
        )
    found = own_starts(target, options.init)
    remarks(target).problems[:] = [wording.UNCONFIRMED] * (not found.is_confirmed)
    inits = [*found.values]
    if options.init and len(inits) < (options.starts or np.inf):
        with suppress(ModelError):  # only `init` knows where the density is finite
            inits += own_starts(target, None).values
    return inits[: options.starts]


def direct_searches(target: Target, options: Options) -> list[DirectSearch]:
    """One from each start. The first is the best, and has the tops of the others too."""
    if not (inits := inits_of(target, options)):
        return list(filter(None, [DirectSearch.of(target, options)]))
    return target.once("direct searches", lambda: _searches(target, options, inits))


class _FromOwnStart(DirectSearch):
    def _given_values(self) -> np.ndarray:
        """They have been checked, so the model need not be run, nor compiled."""
        variables, values = self.target.layout.variables, np.full(len(self.structure.start), np.nan)
        for name, value in by_labels(self._options.init or {}, variables).items():
            if name in self.structure.places:
                values[self.structure.places[name]] = np.broadcast_to(value, variables[name].shape).ravel()
        return values


def _searches(target: Target, options: Options, inits: list[Mapping[str, ArrayLike]]) -> list[DirectSearch]:
    if not (structure := structure_of(target)):
        return []
    # A direct search has a better way to start the effects' scales.
    kept = {name for name, own in structure.places.items() if own.start in structure.entries} | {*(options.init or ())}
    inits = [{name: value for name, value in init.items() if name in kept} for init in inits]
    searches: list[DirectSearch] = [_FromOwnStart(target, structure, options._replace(init=i, starts=1)) for i in inits]
    if not (found := [search for search in searches if search.tops]):
        return searches[:1]
    least = max(search.tops[0].value for search in found) - wording.TIE
    found.sort(key=lambda search: (search.tops[0].value < least, not search.tops[0].is_regular))
    best, *others = found
    tops = [top for other in others for top in other.tops if not _is_relabelled(best, top)]
    best.tops[1:] = sorted(best.tops[1:] + tops, key=lambda top: -top.value)
    return found


def _is_relabelled(best: DirectSearch, other: Top) -> bool:
    """Whether that top is the best one again, perhaps with labels or signs exchanged, which is noted."""
    structure, top = best.structure, best.tops[0]
    ours, theirs = (structure.values_at(one.coefficients, one.roots) for one in (top, other))
    if abs(top.value - other.value) > wording.TIE or not choice.is_relabelling(ours, theirs):
        return False
    if moved := [name for name, own in structure.places.items() if not np.allclose(ours[own], theirs[own], 1e-3)]:
        remarks(best.target).notes[:] = [wording.relabelled(moved)]
    return True
