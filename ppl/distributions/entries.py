"""Some entries of a distribution, as a vector of their own."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, constraints

from ppl.data.array import array_module
from ppl.distributions import validity


class Entries(Distribution):
    """The entries of `whole` where `chosen` is true, in C order. `whole` must have independent entries."""

    pytree_data_fields = ("whole", "chosen")

    def __init__(self, whole: Distribution, chosen: np.ndarray, *, validate_args: bool | None = None) -> None:
        self.whole, self.chosen = whole.expand(chosen.shape), chosen
        super().__init__((int(chosen.sum()),), validate_args=False)

    @constraints.dependent_property(event_dim=0)
    def support(self) -> Any:
        support = self.whole.support
        return jax.tree.map(self._of, support) if any(map(np.ndim, jax.tree.leaves(support))) else support

    def _of(self, values: Any) -> Any:
        return array_module(values).broadcast_to(values, self.chosen.shape)[self.chosen]

    def _placed(self, value: Any) -> Any:
        everywhere = jnp.zeros(self.chosen.shape).at[self.chosen].set(value)
        return validity.filled(everywhere, self.chosen, self.whole.support)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return self.whole.sample(key, sample_shape)[..., self.chosen]

    def log_prob(self, value: Any) -> jax.Array:
        return self.whole.log_prob(self._placed(value))[self.chosen]

    def _weighted_total(self, value: Any, weights: Any) -> jax.Array:
        """Through a mask, under which a GLM stays fused. Only parameters have this distribution, so no weights."""
        return validity.total_log_density(self.whole.mask(self.chosen), self._placed(value), in_support=True)
