"""A smooth term: its unpenalised lines, and then its curves, in sets that each have one scale.

A surface is the product of its margins, each split into a constant, a line and curves. The products that have curves
in the same margins share a scale, so no two penalties overlap (Wood, Scheipl and Faraway, 2013; mgcv's t2).
"""

from collections.abc import Sequence
from functools import reduce
from itertools import compress, product

import numpy as np

from ppl.errors import ModelError
from ppl.formulas.coding import CodedVariable, dense_products
from ppl.formulas.splines import Margins
from ppl.modelling.outline import Penalties


class Smooth:
    """Learnt from the fitted data. The encoder crosses its columns with `by`, whose levels change fastest."""

    def __init__(self, names: list[str], margins: Margins, by: CodedVariable | None) -> None:
        levels = by.labels or [] if by and by.codes is not None else []
        if by and not levels and by.width() > 1:
            raise ModelError("has several columns in its by. Give it one factor, or one number.")
        self._has_constant = bool(by and not levels)  # a varying coefficient has a level of its own
        self.is_centred = bool(by) or len(names) > 1  # in a plain s(x) the line is x itself, as a term x would be
        self._means = [x.mean() * self.is_centred for x in margins.values]
        self._deviations = [x.std() for x in margins.values]
        # Each nonempty set of margins, in the order of a product's columns.
        self._sets = [flags[::-1] for flags in product([False, True], repeat=len(names))][1:]
        blocks = self._blocks(margins)
        self._centres = np.concatenate([block.mean(0) for block in blocks]) * self.is_centred
        self.learnt = self._centres[blocks[0].shape[1] :]  # these have no units, so they round alike in any order
        self._centres[: self._has_constant] = 0
        self.unit = 1.0  # by which the curves are multiplied, typically
        if by and not levels:
            values = np.asarray(by.columns(False, slice(None)))
            with np.errstate(invalid="ignore"):  # the encoder reports a value that is not finite
                self.unit = float(values.std() or abs(values).max() or 1)

        sets, count = [":".join(compress(names, flags)) for flags in self._sets], max(len(levels), 1)
        lines, widths = ["Intercept"] * self._has_constant + sets, [block.shape[1] for block in blocks[1:]]
        numbers = range(1, sum(widths) + 1)
        self.unpenalised = len(lines) * count
        self.scale_of = (np.repeat(np.arange(len(sets)), widths)[:, None] * count + np.arange(count)).ravel()
        # The labels of its three sites, or none for a site that is one number.
        self.lines, self.scales = _crossed(levels, lines), _crossed(levels, sets)
        self.curves: Sequence[object] = _crossed(levels, list(map(str, numbers))) if levels else numbers
        self.penalties = Penalties(levels=levels, lines=len(lines), scale_of=self.scale_of.tolist())

    def variable(self, margins: Margins) -> CodedVariable:
        matrix = np.hstack(self._blocks(margins))
        matrix -= self._centres
        return CodedVariable(lambda _, rows: matrix[rows], list(map(str, range(matrix.shape[1]))))

    def _blocks(self, margins: Margins) -> list[np.ndarray]:
        """The lines, and then each set's curves. Those have no units, and their squares sum to about 1."""
        lines = [np.c_[np.ones(len(x)), x - mean] for x, mean in zip(margins.values, self._means, strict=True)]
        blocks = [reduce(dense_products, lines)[:, 1 - self._has_constant :]]
        for flags in self._sets:
            parts = zip(flags, margins.curves, lines, self._deviations, strict=True)
            factors = [curves if is_curved else line / [1, sd] / np.sqrt(2) for is_curved, curves, line, sd in parts]
            blocks.append(reduce(dense_products, factors))
        return blocks


def _crossed(levels: list[str], labels: list[str]) -> list[str]:
    if len(labels) == 1:
        return levels
    return [f"{level}:{label}" for label in labels for level in levels] if levels else labels
