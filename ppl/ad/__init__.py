"""The AD types. Only this package differentiates a model."""

from ppl.ad.base import ADType
from ppl.ad.finite_diff import AutoFiniteDiff
from ppl.ad.forward import AutoForward
from ppl.ad.gradient import ad_gradient
from ppl.ad.reverse import AutoReverse

__all__ = ["ADType", "AutoFiniteDiff", "AutoForward", "AutoReverse", "ad_gradient"]
