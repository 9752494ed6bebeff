"""The bounds that each entry of a value has, whatever the other entries and parameters are."""

from typing import Any

import numpy as np
from numpyro.distributions import constraints

from ppl.tracing.constants import is_constant

# For a support: the least value off the diagonal, the least on it, and the greatest.
_JOINT = {
    type(constraints.simplex): (0, 0, 1),
    type(constraints.positive_ordered_vector): (0, 0, np.inf),
    type(constraints.l1_ball): (-1, -1, 1),
    type(constraints.corr_matrix): (-1, -1, 1),
    type(constraints.corr_cholesky): (-1, 0, 1),
    type(constraints.positive_definite): (-np.inf, 0, np.inf),
    type(constraints.lower_cholesky): (-np.inf, 0, np.inf),
    type(constraints.softplus_lower_cholesky): (-np.inf, 0, np.inf),
}


def fixed_bounds(support: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Lower and upper bounds, of shape (2, entries). One that depends on a parameter counts as infinite."""
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    if type(support) in _JOINT:
        off_diagonal, diagonal, upper = _JOINT[type(support)]
        lower = np.where(support.event_dim == 2 and np.eye(shape[-1], dtype=bool), diagonal, off_diagonal)
    else:
        lower, upper = _bound(support, "lower_bound", -np.inf), _bound(support, "upper_bound", np.inf)
    return np.array([np.broadcast_to(bound, shape).ravel() for bound in (lower, upper)], float)


def _bound(support: Any, name: str, otherwise: float) -> Any:
    bound = getattr(support, name, otherwise)
    return bound if is_constant(bound) else otherwise
