"""What the plots share."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ppl.data.categories import plainly

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_POINTS, _LINE = 5000, 18  # and characters of a label
# Okabe and Ito's, for any colour vision. Lines and markers differ too, for print in grey.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9")
_LINES, _MARKERS = ("-", "--", "-.", ":"), "os^Dv"


class Style(NamedTuple):
    colour: str
    line: str
    marker: str

    @staticmethod
    def of(number: int) -> "Style":
        return Style(*(own[number % len(own)] for own in (_COLOURS, _LINES, _MARKERS)))


def panels(count: int) -> tuple["Figure", list["Axes"]]:
    try:
        from matplotlib import pyplot
    except ImportError:
        raise ImportError("Plots need matplotlib. Install it, as by: pip install 'ppl-ocl[plots]'") from None
    columns = count if count <= 3 else int(np.ceil(np.sqrt(count)))
    rows = -(-count // columns)
    size = (7, 4.2) if count == 1 else (1.5 + 3.4 * columns, 0.6 + 3.2 * rows)
    figure, axes = pyplot.subplots(rows, columns, figsize=size, sharey=True, squeeze=False, layout="constrained")
    for spare in axes.flat[count:]:
        spare.remove()
    return figure, list(axes.flat[:count])


def as_written(label: object) -> str:
    """matplotlib takes what lies between two dollar signs for mathematics."""
    return (f"{label:.6g}" if isinstance(label, float) else plainly(label)).replace("$", r"\$")


def wrapped(label: object) -> str:
    return textwrap.fill(as_written(label), _LINE, break_long_words=False, break_on_hyphens=False)


def add_legend(figure: "Figure", handles: Sequence[object], labels: Sequence[object], title: str | None) -> None:
    """The labels go in afterwards, since matplotlib hides any that starts with an underscore."""
    own: list[Artist] = handles  # type: ignore[assignment]
    legend = figure.legend(
        own, [" "] * len(labels), title=title and as_written(title), loc="outside right upper", frameon=False
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(wrapped(label))


def thinned(rows: np.ndarray) -> np.ndarray:
    return (
        rows if len(rows) <= MOST_POINTS else np.sort(np.random.default_rng(0).choice(rows, MOST_POINTS, replace=False))
    )
