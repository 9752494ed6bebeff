"""For users' tests: check a model's gradient, and time the AD types on it."""

from ppl.testing.gradients import benchmark_adtypes, check_gradient

__all__ = ["benchmark_adtypes", "check_gradient"]
