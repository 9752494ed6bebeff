"""What the ordered and the categorical family share."""

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints

from ppl.data.array import Array
from ppl.distributions.glm.base import GLM


class ClassGLM(GLM):
    @property
    def classes(self) -> int:
        raise NotImplementedError

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.classes - 1)

    def class_probabilities(self) -> jax.Array:
        """An array of (rows, classes)."""
        return jnp.exp(
            self.log_prob(np.broadcast_to(np.arange(self.classes)[:, None], (self.classes, *self.batch_shape)))
        ).T

    def _per_row(self) -> dict[str, Array]:
        return {}

    def _outcome_advice(self) -> str:
        return f"With {self.classes} classes, they run from 0 to {self.classes - 1}. If yours start at 1, subtract 1."
