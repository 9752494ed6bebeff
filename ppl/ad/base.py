"""What an AD type is."""

from collections.abc import Callable
from typing import ClassVar

import jax

from ppl.contexts.base import MODES
from ppl.errors import OptionError

Scalar = Callable[[jax.Array], jax.Array]


class ADType:
    """A way to take gradients. To add one, subclass this as a frozen dataclass and define `value_and_gradient`.

    Attributes:
        mode: "reverse mode", "forward mode" or "finite differences". `ADTypeCheck` holds the type to it.
        compile: If True, `value_and_gradient` is traced once; otherwise it runs at every evaluation.
    """

    mode: ClassVar[str]
    compile: bool = True

    def value_and_gradient(self, f: Scalar, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The pair of f(x) and its gradient.

        Args:
            f: A scalar JAX function of a vector.
            x: The vector.
        """
        raise NotImplementedError


def require_adtype(adtype: object) -> None:
    if not isinstance(adtype, ADType) or getattr(adtype, "mode", None) not in MODES:
        raise OptionError(
            f"adtype must be an AD type such as ppl.AutoReverse(), with its parentheses, but is {adtype!r}. "
            f"One of your own subclasses ppl.ADType and sets mode to one of {MODES}."
        )
    if not isinstance(adtype.compile, bool):
        raise OptionError(f"compile must be True or False, but is {adtype.compile!r}.")
