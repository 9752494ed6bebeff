"""The options that the searches for a mode share."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from jax.typing import ArrayLike

from ppl.density.target import Target
from ppl.errors import OptionError
from ppl.inference.modes.result import as_values
from ppl.inference.optimisation.objective import Objective, Point
from ppl.messages.options import require_count

Starts = int | Literal["auto"]


class Options(NamedTuple):
    optimizer: Callable[[Objective, Point, int], Point] | None  # the user's own
    init: Mapping[str, ArrayLike] | None
    seed: int
    max_iterations: int
    starts: int | None  # None leaves it to the problem
    exact: bool = False  # by quadrature even where Laplace's method would do, so as to match another fit


def checked_options(
    target: Target, optimizer: object, init: object, seed: int | None, max_iterations: int, starts: Starts
) -> Options:
    values, custom = as_values(init, target.layout), None
    target.require_parameters()
    require_count("max_iterations", max_iterations)
    require_count("seed", 0 if seed is None else seed, least=0)
    if isinstance(starts, str) and starts == "auto":
        count = 1 if values and not target.model._starts else None
    else:
        try:
            require_count("starts", starts)
        except OptionError:
            raise OptionError(f"starts must be 'auto' or a whole number of at least 1, but is {starts!r}.") from None
        count = int(starts)
    if optimizer is not None:
        from ppl.inference.modes.custom_optimizer import CustomOptimizer  # here, so that importing ppl skips optax

        custom = CustomOptimizer(optimizer)
    return Options(custom, values, seed or 0, max_iterations, count)
