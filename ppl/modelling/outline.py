"""What a model states of itself for a summary."""

from typing import Literal, NotRequired, TypedDict

# A "factor" is a Cholesky factor of correlations, and a "matrix" holds them whole. A "line" is a smooth's linear part.
Role = Literal["coefficient", "scale", "factor", "matrix", "family", "effect", "line"]


class Penalties(TypedDict):
    """How a smooth's effects are shared out."""

    levels: list[str]  # of its `by`, if that is a factor. They change fastest among its effects.
    lines: int  # unpenalised columns, for each level
    scale_of: list[int]  # each effect's entry of the scale


class Outline(TypedDict):
    """It is pickled with a `ModeResult`."""

    lines: list[str]
    counts: dict[str, float]  # of the rows, and of each group's levels
    roles: dict[str, Role]  # by site
    smooths: dict[str, tuple[str, str]]  # the sites of each one's effects and scale
    has_family: NotRequired[bool]  # False if no one family was found, so that any bounded parameter has that role
    shares: NotRequired[list[str]]  # the scales that divide a monotonic effect among steps, or a variance among parts
    penalties: NotRequired[dict[str, Penalties]]  # by smooth; an earlier release's have one line and one scale
