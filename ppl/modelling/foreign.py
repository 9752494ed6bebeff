"""Refuse NumPyro's own statements and handlers inside a model, where they would do nothing."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpyro import handlers
from numpyro.primitives import _PYRO_STACK, Messenger, plate

from ppl.contexts.site import Site
from ppl.errors import ModelError
from ppl.tracing.constants import is_inside_model
from ppl.tracing.explaining import current_line

_STATEMENTS = {
    "sample": "ppl.assume(name, dist), ppl.observe(name, dist, y) or ppl.factor(name, log_weight)",
    "param": "ppl.assume(name, dist.Flat())",
    "deterministic": "ppl.deterministic(name, value)",
}
_HANDLERS = {
    "scale": "ppl.observe(name, distribution, y, weights=...)",
    "mask": "distribution.mask(keep)",
    "condition": "model.condition({...})",
    "substitute": "model.fix({...})",
    "do": "model.fix({...})",
    "scope": "model.prefix(name)",
    "plate": "shape= in ppl.assume, and observe every row",
}


class NumPyroGuard(Messenger):
    """Sits under all of NumPyro's handlers while a model runs."""

    @contextmanager
    def installed(self) -> Iterator[None]:
        self._outer = list(_PYRO_STACK)  # a NumPyro model may itself call ppl
        _PYRO_STACK.insert(0, self)
        try:
            yield
        finally:
            _PYRO_STACK.remove(self)

    def _opened_in_model(self) -> list[Messenger]:
        return [h for h in _PYRO_STACK if h not in self._outer and not isinstance(h, NumPyroGuard)]

    def process_message(self, msg: dict[str, str]) -> None:
        # Under a trace of its own, as in numpyro.infer.util.log_density, the model reads the result itself.
        is_read = any(isinstance(handler, handlers.trace) for handler in self._opened_in_model())
        if is_inside_model() and msg["type"] in _STATEMENTS and not is_read:
            raise ModelError(
                f"NumPyro's statement {msg['name']!r} has no effect in a ppl model. "
                f"Write {_STATEMENTS[msg['type']]}.\n  {current_line()}"
            )

    def require_no_handlers(self, site: Site) -> None:
        for handler in self._opened_in_model():
            if not (isinstance(handler, handlers.seed | handlers.trace) or _is_redundant_plate(handler, site)):
                name = type(handler).__name__
                fix = f"Write {_HANDLERS[name]}" if name in _HANDLERS else "Remove it"
                raise ModelError(f"NumPyro's {name} has no effect on ppl's statements. {fix}.")


def _is_redundant_plate(handler: Messenger, site: Site) -> bool:
    if not isinstance(handler, plate) or handler.subsample_size != handler.size:
        return False
    return site.kind != "assume" or handler.size in np.atleast_1d(site.distribution.batch_shape or 1)
