"""What stands where a prior has not been given, and no default would be right."""

from numpyro.distributions import constraints

from ppl.distributions.priors import Flat


class NoPrior(Flat):
    """Maximum likelihood needs only its support. Whatever needs a posterior refuses it."""


class NoPositivePrior(NoPrior):
    support = constraints.positive
