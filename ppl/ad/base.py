"""What an AD type is."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax

from ppl.contexts.base import MODES
from ppl.errors import OptionError

Scalar = Callable[[jax.Array], jax.Array]


class ADType:
    """Subclass this as a frozen dataclass to add an AD type.

    `mode` is "reverse mode", "forward mode" or "finite differences", and `ADTypeCheck` holds the type to it.
    With `compile=True`, `value_and_gradient` is traced once; otherwise it runs at every evaluation.
    """

    mode: ClassVar[str]
    compile: bool = True

    def value_and_gradient(self, f: Scalar, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        raise NotImplementedError


def require_adtype(adtype: Any) -> None:
    if not isinstance(adtype, ADType) or getattr(adtype, "mode", None) not in MODES:
        raise OptionError(
            f"adtype must be an AD type such as ppl.AutoReverse(), with its parentheses, but is {adtype!r}. "
            f"One of your own subclasses ppl.ADType and sets mode to one of {MODES}."
        )
    if not isinstance(adtype.compile, bool):
        raise OptionError(f"compile must be True or False, but is {adtype.compile!r}.")
