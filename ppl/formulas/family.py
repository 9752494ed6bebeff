"""A formula's likelihood, given its predictors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, biject_to

from ppl import distributions as dist
from ppl.formulas.predictor import Linear


@dataclass(frozen=True)
class OutcomeFamily:
    """It holds no data, so it is a key for compiled code."""

    glm: type[Distribution]  # a GLM
    zeros: type[Distribution] | None
    means: int  # how many predictors the first formula has: one, or one for each class but the first
    linked: tuple[str, ...]  # the arguments that have formulas
    constants: tuple[tuple[str, int], ...]  # the others, with their sizes
    has_trials: bool

    def likelihood(
        self, means: Sequence[Linear], etas: Mapping[str, ArrayLike], constants: Mapping[str, ArrayLike]
    ) -> Distribution:
        """`etas` are those of the further formulas. `constants` include any trials."""
        within = {name.rstrip("_"): constraint for name, constraint in self.glm.arg_constraints.items()}
        others = {name: biject_to(within[name])(eta) for name, eta in etas.items() if name != "zero"} | {**constants}
        x, alpha, beta, _ = _by_class(means) if self.glm is dist.CategoricalLogitGLM else means[0]
        is_ordered = issubclass(self.glm, dist.OrderedLogisticGLM)
        glm = self.glm(x, beta, offset=alpha, **others) if is_ordered else self.glm(x, alpha, beta, **others)
        return self.zeros(glm, etas["zero"]) if self.zeros else glm

    @property
    def inputs(self) -> int:
        return self.means + len(self.linked) + sum(size for _, size in self.constants)

    def at(self, inputs: jax.Array, trials: jax.Array) -> Distribution:
        """`inputs` has the predictors and then the constants, with a column for each row. Cuts are the first row's."""
        own, x = iter(inputs), np.zeros((inputs.shape[1], 0))
        means = [Linear(x, next(own), np.zeros(0)) for _ in range(self.means)]
        etas = {name: next(own) for name in self.linked}
        constants = {
            name: jnp.stack([next(own)[0] for _ in range(size)]) if name == "cuts" else next(own)
            for name, size in self.constants
        }
        return self.likelihood(means, etas, constants | ({"trials": trials} if self.has_trials else {}))


def _by_class(means: Sequence[Linear]) -> Linear:
    """The first class is the baseline. With effects by row, the classes' predictors themselves serve as x."""
    if np.ndim(means[0].alpha):
        return Linear(jnp.stack([mean.total() for mean in means], 1), 0.0, np.eye(len(means), len(means) + 1, 1))
    alphas, betas = [0.0, *(mean.alpha for mean in means)], [0 * means[0].beta, *(mean.beta for mean in means)]
    return Linear(means[0].x, jnp.stack(alphas), jnp.stack(betas, 1))
