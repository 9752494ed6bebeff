"""A Markov chain of hidden states: the forward algorithm, and the backward pass that smooths or samples them."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from ppl.data.array import is_traced
from ppl.data.snapshot import as_array
from ppl.distributions.special import log_or_floor, log_sum_exp
from ppl.distributions.validity import require_valid
from ppl.errors import DataError, ModelError

Choice = Callable[[jax.Array, jax.Array], jax.Array]  # from the states' probabilities and a uniform number, to weights


class MarkovChain(Distribution):
    """For `ppl.sum_out`: each row has a state from 0 to K - 1, which depends on the state of the row before it.

    Args:
        initial: The K probabilities of a series' first state. With shape (rows, K), each series reads its first row's.
        transition: K by K: entry [i, j] is the probability of state j after state i. With shape (rows, K, K), each
            row has the matrix that leads into it.
        starts: True for each row at which a new series begins. By default all the rows are one series.
    """

    arg_constraints: ClassVar = {"initial": constraints.simplex, "transition": constraints.simplex}
    pytree_data_fields = ("initial", "transition", "starts")

    def __init__(self, initial: ArrayLike, transition: ArrayLike, starts: ArrayLike | None = None) -> None:
        self.initial, self.transition = as_array(initial), as_array(transition)
        self.starts = None if starts is None else as_array(starts)
        first, matrix = self.initial.shape, self.transition.shape
        if len(first) not in (1, 2) or len(matrix) not in (2, 3) or matrix[-2:] != 2 * first[-1:]:
            raise DataError(
                f"MarkovChain's initial has shape {first} and its transition {matrix}. For K states they must be "
                "(K,) and (K, K), or have one of those for each row."
            )
        if self.starts is not None:
            if is_traced(self.starts) or self.starts.ndim != 1:
                raise DataError("MarkovChain's starts must be data, with one flag for each row.")
            advice = "Flag the first row of each series, as with ~subject.duplicated()."
            require_valid("MarkovChain's starts", self.starts, constraints.boolean, advice)
        rows = {first[:-1], matrix[:-2], () if self.starts is None else self.starts.shape} - {()}
        if len(rows) > 1:
            raise DataError(f"MarkovChain's arguments differ in their numbers of rows: {sorted(map(max, rows))}.")
        super().__init__(batch_shape=next(iter(rows), ()), validate_args=False)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.initial.shape[-1] - 1)

    def log_prob(self, *_: object, **__: object) -> NoReturn:
        raise ModelError(
            "MarkovChain is for hidden states, in ppl.sum_out. If the states are data, observe each one with "
            "dist.Categorical(transition[previous_state])."
        )

    sample = log_prob

    def _series(self, rows: int) -> np.ndarray:
        """Each row's number."""
        starts = np.zeros(rows, bool) if self.starts is None else np.asarray(self.starts, bool)
        return np.cumsum(starts & (np.arange(rows) > 0))

    def _log_marginals(self, log_likelihoods: jax.Array) -> jax.Array:
        """Of each series, from the floored log likelihoods of (states, rows)."""
        lanes = _Lanes.of(self._series(log_likelihoods.shape[1]))
        step, lane = lanes.places[:, lanes.is_last]
        return log_sum_exp(self._filtered(log_likelihoods, lanes)[step, :, lane].T)

    def _weights(self, log_likelihoods: jax.Array, choose: Choice, uniforms: jax.Array) -> jax.Array:
        """Of (states, rows). Going backwards, `choose` may keep each row's probabilities, or draw from them."""
        lanes = _Lanes.of(self._series(log_likelihoods.shape[1]))
        shared, own = self._log_transitions(np.minimum(lanes.rows + 1, lanes.rows.max()))

        def back(later: jax.Array, row: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
            filtered, is_last, uniform, *matrix = row
            given_later = jax.nn.softmax(filtered[:, None] + (matrix or shared)[0], axis=0)
            probabilities = jnp.where(is_last, jax.nn.softmax(filtered, axis=0), (given_later * later).sum(1))
            return (weights := choose(probabilities, uniform)), weights

        filtered = self._filtered(log_likelihoods, lanes)
        steps = (filtered, lanes.is_last[lanes.rows], uniforms[lanes.rows], *own)
        weights = jax.lax.scan(back, jnp.zeros(filtered.shape[1:]), steps, reverse=True)[1]
        return weights[lanes.places[0], :, lanes.places[1]].T

    def _filtered(self, log_likelihoods: jax.Array, lanes: "_Lanes") -> jax.Array:
        """As (steps, states, lanes): the log of the joint probability of a row's state and of its series so far."""
        shared, own = self._log_transitions(lanes.rows)
        initial, is_first = log_or_floor(jnp.asarray(self.initial, float)), np.roll(lanes.is_last, 1)
        entering = log_likelihoods + jnp.where(is_first, jnp.atleast_2d(initial).T, 0.0)

        def forward(earlier: jax.Array, row: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
            entering, is_first, *matrix = row
            now = entering + jnp.where(is_first, 0.0, log_sum_exp(earlier[:, None] + (matrix or shared)[0]))
            return now, now

        steps = (jnp.moveaxis(entering[:, lanes.rows], 0, 1), is_first[lanes.rows], *own)
        return jax.lax.scan(forward, jnp.zeros(steps[0].shape[1:]), steps)[1]

    def _log_transitions(self, rows: np.ndarray) -> tuple[list[jax.Array], list[jax.Array]]:
        """As (from, to, lanes): either one for all steps, or one for each."""
        logs = log_or_floor(jnp.asarray(self.transition, float))
        return ([logs[..., None]], []) if logs.ndim == 2 else ([], [jnp.moveaxis(logs[rows], 1, -1)])


class _Lanes(NamedTuple):
    """The series side by side, so that a pass takes about as many steps as the longest. Short ones share a lane."""

    rows: np.ndarray  # (steps, lanes). What lies past the end of a lane's last series is never read.
    places: np.ndarray  # each row's step and lane
    is_last: np.ndarray  # for each row, whether it ends its series

    @staticmethod
    def of(series: np.ndarray) -> "_Lanes":
        lengths, numbers = np.bincount(series), np.arange(len(series))
        lane = ((lengths.cumsum() - lengths) // lengths.max())[series]
        firsts = np.flatnonzero(np.diff(lane, prepend=-1))
        step = numbers - firsts[lane]
        rows = np.minimum(firsts + np.arange(step.max() + 1)[:, None], numbers[-1])
        return _Lanes(rows, np.array([step, lane]), np.diff(series, append=-1) != 0)
