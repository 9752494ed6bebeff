"""What a model states of itself for a summary."""

from typing import Literal, TypedDict

# A "factor" is a Cholesky factor of correlations, and a "matrix" holds them whole. A "line" is a smooth's linear part.
Role = Literal["coefficient", "scale", "factor", "matrix", "family", "effect", "line"]


class Outline(TypedDict):
    """It is pickled with a `ModeResult`."""

    lines: list[str]
    counts: dict[str, float]  # of the rows, and of each group's levels
    roles: dict[str, Role]  # by site
    smooths: dict[str, tuple[str, str]]  # the sites of each one's effects and scale
