"""A context made of functions."""

from collections.abc import Callable

from ppl.contexts.base import Context, Derivative
from ppl.contexts.site import Site


class CallbackContext(Context):
    """Call functions of your own as the models in the block run. They may raise, and what they return is ignored.

    Args:
        before: Called with each `Site` before it is evaluated.
        after: Called with each `Site` once it has its value and log densities.
        differentiated: Called for each derivative, with its `mode`, `compiled` and `adtype`.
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
