"""The meanings of NumPyro's names for arguments, which many distributions share, for their docstrings."""

import inspect
from collections.abc import Callable
from typing import TypeVar

Constructor = TypeVar("Constructor", bound=Callable[..., object])

_MEANINGS = {
    "alpha": "the exponent.",
    "base_dist": "a distribution of single numbers, or a GLM.",
    "concentration": "a positive shape, or for a vector outcome one for each entry.",
    "concentration0": "the second shape, which moves mass towards 0.",
    "concentration1": "the first shape, which moves mass towards 1.",
    "df": "the degrees of freedom.",
    "gate": "the probability that the gate gives a zero.",
    "gate_logits": "the log odds that the gate gives a zero.",
    "glm": "a GLM, such as `PoissonLogGLM(x, alpha, beta)`, which may be truncated.",
    "high": "the upper bound, which is a possible value.",
    "loc": "the location.",
    "logits": "the log odds of a success; or the classes' log probabilities, up to a constant, along the last axis.",
    "low": "the lower bound, which is a possible value.",
    "mean": "the mean.",
    "mixing_distribution": "a Categorical, whose probabilities are the components' weights.",
    "options": "further keywords for the distribution that is made, such as `validate_args`.",
    "probs": "the probability of a success; or the classes' probabilities, along the last axis.",
    "rate": "the rate, which is positive.",
    "scale": "the scale, which is positive.",
    "temperature": "a positive number. Near 0, the outcome is nearly 0 or 1.",
    "total_count": "the number of trials, or for a negative binomial that of failures.",
    "total_count_max": "a bound on `total_count`, which draws need if that is traced.",
    "validate_args": "NumPyro's switch for checks outside a model. Inside one, ppl always checks.",
    "zero_logit": "the log odds that the gate gives a zero: a number, or one for each row.",
}


def documented(**meanings: str) -> Callable[[Constructor], Constructor]:
    """Ends a docstring with an `Args:` section. `meanings` add to the shared ones, or replace them."""

    def add_arguments(constructor: Constructor) -> Constructor:
        known, lines = _MEANINGS | meanings, [inspect.cleandoc(constructor.__doc__ or ""), "", "Args:"]
        for name in inspect.signature(constructor).parameters:
            lines.append(f"    {name}: {known.get(name, 'see NumPyro.')}")  # a later NumPyro may add one
        constructor.__doc__ = "\n".join(lines)
        return constructor

    return add_arguments
