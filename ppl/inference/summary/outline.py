"""What a summary says of a model and its data, and the part that each parameter plays."""

import zlib
from collections.abc import Collection, Iterable

import numpy as np
from jax.typing import ArrayLike

from ppl.density.target import Target
from ppl.modelling.outline import Outline, Role
from ppl.structure.dependence import behind_family


def outline_of(target: Target, effects: Collection[str], scales: Collection[str]) -> Outline:
    """A formula knows its own. In any other model, `effects` have the `scales`."""
    if stated := target.model._outline:
        return stated
    layout, lines, trace = target.layout, [], target.layout.trace
    for name, likelihood in layout.likelihoods.items():
        lines.append(f"{name} ~ {likelihood.name}; {layout.counts[name]:,.10g} rows")
        if likelihood.censored:
            flags = np.logical_or.reduce(np.broadcast_arrays(*likelihood.censored.values()))
            censored = layout.counts[name] * np.mean(flags * likelihood.weights) / np.mean(likelihood.weights)
            lines[-1] += f"; {layout.counts[name] - censored:,.10g} events, {censored:,.10g} censored"
    lines += [f"{name} has {layout.variables[name].size:,} effects" for name in effects]
    bounded = {name for name, (place, _) in layout.places.items() if layout.is_constrained[place].any()}
    family = bounded & behind_family(trace) if trace and trace.likelihood and bounded else bounded

    def role(name: str) -> Role:
        if name in effects:
            return "effect"
        if name in layout.correlations:
            return "factor" if layout.correlations[name] == "factor" else "matrix"
        if name in scales:
            return "scale"
        return "family" if name in family else "coefficient"

    return Outline(
        lines=lines,
        counts={"rows": sum(layout.counts.values())},
        roles={name: role(name) for name in layout.places},
        smooths={},
        has_family=bool(trace and trace.likelihood),
    )


def outcomes_of(target: Target) -> int | None:
    """A checksum of what was observed, with the rows' weights and censoring. None if the rows are elsewhere."""
    layout = target.layout
    if target.is_remote or not layout.likelihoods or layout.likelihoods.keys() != layout.observed.keys():
        return None
    parts = [
        [
            y,
            one.weights if np.any(one.weights != 1) else 1,
            *(flags * (1 + (side == "left")) for side, flags in sorted(one.censored.items()) if flags.any()),
        ]
        for y, one in zip(layout.observed.values(), layout.likelihoods.values(), strict=True)
    ]
    return sum(map(_checksum, parts))


def _checksum(arrays: Iterable[ArrayLike]) -> int:
    total = 0
    for array in arrays:
        total = zlib.crc32(np.ascontiguousarray(array, float), total)
    return total
