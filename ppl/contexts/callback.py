"""A context made of functions."""

from collections.abc import Callable

from ppl.contexts.base import Context, Derivative
from ppl.contexts.site import Site


class CallbackContext(Context):
    """Calls `before(site)` and `after(site)` around each site, and `differentiated(derivative)`.

    A callback may raise. What it returns is ignored.
    """

    def __init__(
        self,
        before: Callable[[Site], object] | None = None,
        after: Callable[[Site], object] | None = None,
        *,
        differentiated: Callable[[Derivative], object] | None = None,
    ) -> None:
        self._before, self._after, self._differentiated = before, after, differentiated

    @property
    def watches_sites(self) -> bool:
        return self._before is not None or self._after is not None

    def before(self, site: Site) -> None:
        if self._before is not None:
            self._before(site)

    def after(self, site: Site) -> None:
        if self._after is not None:
            self._after(site)

    def differentiated(self, derivative: Derivative) -> None:
        if self._differentiated is not None:
            self._differentiated(derivative)
