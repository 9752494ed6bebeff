"""A table of a model's sites."""

import html
import sys

import numpy as np

from ppl.contexts.callback import CallbackContext
from ppl.contexts.site import Site

_HEADER = ("site", "kind", "distribution", "shape", "value", "log density", "source")


class DebugContext(CallbackContext):
    """Keep a table of the sites in the block's latest evaluation, and point at the first that is not finite.

    Args:
        show: Whether to print the table when the block ends.
    """

    def __init__(self, *, show: bool = True) -> None:
        super().__init__(after=self._record)
        self.sites: dict[str, Site] = {}
        self._show = show

    def begin(self) -> None:
        self.sites = {}

    def _record(self, site: Site) -> None:
        self.sites[site.name] = site

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        if self._show and self.sites:
            print(self)

    @property
    def first_non_finite(self) -> Site | None:
        return next((site for site in self.sites.values() if not _is_finite(site)), None)

    def __str__(self) -> str:
        rows = [_HEADER, *map(_cells, self.sites.values())]
        widths = [max(len(row[i]) for row in rows) for i in range(len(_HEADER))]
        culprit = self.first_non_finite
        marks = ["  ", *("->" if site is culprit else "  " for site in self.sites.values())]
        lines = [
            "  ".join([mark, *map(str.ljust, row, widths)]).rstrip() for mark, row in zip(marks, rows, strict=True)
        ]
        return "\n".join(lines + ([f"The first non-finite site is {culprit.name!r}."] if culprit else []))

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"


def _is_finite(site: Site) -> bool:
    return bool(np.isfinite(site.log_density + site.log_jacobian) and np.isfinite(np.asarray(site.value, float)).all())


def _cells(site: Site) -> tuple[str, ...]:
    distribution = site.distribution
    while type(distribution).__name__ in ("ExpandedDistribution", "Independent"):
        distribution = distribution.base_dist
    value = np.asarray(site.value)
    density = "" if site.kind in ("deterministic", "fixed") else f"{float(site.log_density):.6g}"
    cells = (
        site.name,
        site.kind,
        "" if distribution is None else type(distribution).__name__,
        str(value.shape),
        np.array2string(value.ravel() if value.ndim else value, sys.maxsize, 3, threshold=4, edgeitems=2),
        f"in {site.summed_over}" if site.summed_over else density,
        str(site.source),
    )
    return tuple(cell if cell.isprintable() else repr(cell) for cell in cells)  # no terminal escapes
