"""A law pairs a distribution with its textbook formulas in mpmath. The functions here wrap both at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax.numpy as jnp
from mpmath import exp, floor, fsum, inf, log, mpf

import ppl.distributions as dist


@dataclass(frozen=True)
class Law:
    """`arguments` names the outcome, then the parameters. "#" marks an integer and "~" a position on the real line."""

    label: str
    names: tuple[str, ...]  # what it uses of ppl.distributions
    arguments: tuple[str, ...]
    make: Callable  # parameters -> distribution
    density: Callable  # outcome, parameters -> log density
    tails: Callable | None = None  # outcome, parameters -> P(Y <= y), P(Y > y)
    lift: Callable = lambda y: y  # from free coordinates to the outcome

    @property
    def discrete(self):
        return self.arguments[0].startswith("#")

    def named(self, name, keywords=None, make=None):
        """The same formulas for another spelling."""
        arguments = (self.arguments[0], *keywords.split()) if keywords else self.arguments
        return replace(self, label=name, names=(name,), arguments=arguments, make=make or _maker(name, arguments))

    def given(self, name, keywords, convert):
        """The same family in other parameters, which `convert` maps to this one's."""
        return replace(
            self.named(name, keywords),
            density=lambda y, *p: self.density(y, *convert(*p)),
            tails=lambda y, *p: self.tails(y, *convert(*p)),
        )


def _maker(name, arguments):
    keywords = [argument.lstrip("#~") for argument in arguments[1:]]
    return lambda *p: getattr(dist, name.split()[0])(**dict(zip(keywords, p, strict=True)))


def law(label, arguments, density, tails=None, *, support=None, make=None, lift=Law.lift):
    """The label starts with the distribution's name. `support` maps the parameters to its closed bounds."""
    arguments = tuple(arguments.split())
    bounds = support or (lambda *_: (-inf if arguments[0].startswith("~") else 0, inf))

    def guarded_density(y, *p):
        low, high = bounds(*p)
        return density(y, *p) if isinstance(y, list) or low <= y <= high else -inf

    def guarded_tails(y, *p):
        (low, high), discrete = bounds(*p), arguments[0].startswith("#")
        if y >= high or y < low or (y == low and not discrete):
            return mpf(y >= high), mpf(y < high)
        return tails(floor(y) if discrete else y, *p)

    make = make or _maker(label, arguments)
    return Law(label, (label.split()[0],), arguments, make, guarded_density, tails and guarded_tails, lift)


def summed(base):
    """With tails by summing the probabilities, which suits small counts only."""

    def tails(y, *p):
        lower = fsum(exp(base.density(mpf(k), *p)) for k in range(int(floor(y)) + 1))
        return lower, 1 - lower

    return replace(base, tails=tails)


def wrap(name, base, arguments, make, density, tails=None):
    return Law(f"{name}({base.label})", (name.split()[0], *base.names), tuple(arguments), make, density, tails)


def sigmoid(x):
    return 1 / (1 + exp(-x))


def between(base, lower, upper, p):
    """P(lower < Y <= upper), from the smaller tails."""
    (below, above), (up_to, beyond) = base.tails(lower, *p), base.tails(upper, *p)
    return up_to - below if up_to < above else above - beyond


def censored(base, side):
    name, index = f"{side}CensoredDistribution", ["Left", "Right"].index(side)
    return wrap(
        name,
        base,
        (base.arguments[0], "#censored", *base.arguments[1:]),
        lambda flag, *p: getattr(dist, name)(base.make(*p), flag.astype(bool)),
        lambda y, flag, *p: log(base.tails(y, *p)[index]) if flag else base.density(y, *p),
        lambda y, _, *p: base.tails(y, *p),
    )


def interval_censored(base):
    def make(left, right, *p):
        return dist.IntervalCensoredDistribution(base.make(*p), left.astype(bool), right.astype(bool))

    def density(y, left, right, *p):
        if left or right:
            below = base.tails(y[0] if right else y[1], *p)[0] if left else 0
            return log(below + (base.tails(y[1] if left else y[0], *p)[1] if right else 0))
        return base.density(y[0], *p) if y[0] == y[1] else log(between(base, *y, p))

    arguments = (base.arguments[0], "#left", "#right", *base.arguments[1:])
    return wrap("IntervalCensoredDistribution", base, arguments, make, density, lambda y, _, __, *p: base.tails(y, *p))


def truncated(base, sides="low high", name="TruncatedDistribution", *, of_parameters=False):
    """The bounds come before the base's parameters. `name` takes the base, or else the base's parameters."""
    sides = sides.split()

    def split(values):
        bounds = dict(zip(sides, values, strict=False))
        return bounds.get("low", -inf), bounds.get("high", inf), values[len(sides) :]

    def make(*values):
        p, bounds = values[len(sides) :], dict(zip(sides, values, strict=False))
        return getattr(dist, name)(*(p if of_parameters else [base.make(*p)]), **bounds)

    def density(y, *values):
        low, high, p = split(values)
        return base.density(y, *p) - log(between(base, low - base.discrete, high, p)) if low <= y <= high else -inf

    def tails(y, *values):
        low, high, p = split(values)
        low -= base.discrete
        y, mass = min(max(y, low), high), between(base, low, high, p)
        return between(base, low, y, p) / mass, between(base, y, high, p) / mass

    arguments = (base.arguments[0], *(f"{base.arguments[0][:-1]}{side}_bound" for side in sides), *base.arguments[1:])
    return wrap(f"{name} {'-'.join(sides)}", base, arguments, make, density, tails)


def gated(name, base, gate="gate", *, of_parameters=False):
    """Zero-inflated or hurdle, by its name. The gate comes before the base's parameters."""
    keywords, hurdle = [argument.lstrip("#~") for argument in base.arguments[1:]], name.startswith("Hurdle")

    def make(g, *p):
        rest = dict(zip(keywords, p, strict=True)) if of_parameters else {"base_dist": base.make(*p)}
        return getattr(dist, name)(**rest, **{gate.lstrip("~"): g})

    def weights(g, p):
        zero, rest = (g, 1 - g) if gate == "gate" else (sigmoid(g), sigmoid(-g))
        return zero, rest / (base.tails(mpf(0), *p)[1] if hurdle else 1)

    def density(y, g, *p):
        zero, rest = weights(g, p)
        return log(zero if hurdle and y == 0 else zero * (y == 0) + rest * exp(base.density(y, *p)))

    def tails(y, g, *p):
        above = weights(g, p)[1] * base.tails(y, *p)[1] if y >= 0 else mpf(1)
        return 1 - above, above

    return wrap(
        f"{name} {gate.lstrip('~')}", base, (base.arguments[0], gate, *base.arguments[1:]), make, density, tails
    )


def mixture(first, second, name="MixtureGeneral", **options):
    """The parameters are the first component's weight, then those of each component."""
    size = len(first.arguments) - 1

    def make(weight, *p):
        mixing = dist.Categorical(probs=jnp.stack([weight, 1 - weight]))
        if name == "MixtureSameFamily":
            return dist.MixtureSameFamily(mixing, first.make(*jnp.stack(p).reshape(2, size).T))
        return getattr(dist, name)(mixing, [first.make(*p[:size]), second.make(*p[size:])], **options)

    def density(y, weight, *p):
        return log(weight * exp(first.density(y, *p[:size])) + (1 - weight) * exp(second.density(y, *p[size:])))

    def tails(y, weight, *p):
        pairs = zip(first.tails(y, *p[:size]), second.tails(y, *p[size:]), strict=True)
        return tuple(weight * a + (1 - weight) * b for a, b in pairs)

    arguments = (first.arguments[0], "weight", *first.arguments[1:], *(f"{a}_2" for a in second.arguments[1:]))
    label = f"{name}({first.label}, {second.label})"
    return Law(label, (name, *first.names, *second.names), arguments, make, density, tails)


def affine(base):
    def make(shift, factor, *p):
        inner = base.make(*p)
        return dist.TransformedDistribution(inner, dist.transforms.AffineTransform(shift, factor, inner.support))

    return wrap(
        "TransformedDistribution affine",
        base,
        ("~y", "~shift", "factor", *base.arguments[1:]),
        make,
        lambda y, shift, factor, *p: base.density((y - shift) / factor, *p) - log(abs(factor)),
        lambda y, shift, factor, *p: base.tails((y - shift) / factor, *p)[:: 1 if factor > 0 else -1],
    )


def exponentiated(base):
    return wrap(
        "TransformedDistribution exp",
        base,
        ("y", *base.arguments[1:]),
        lambda *p: dist.TransformedDistribution(base.make(*p), dist.transforms.ExpTransform()),
        lambda y, *p: base.density(log(y), *p) - log(y) if y > 0 else -inf,
        lambda y, *p: base.tails(log(max(y, 0)), *p),
    )


def folded(base):
    return wrap(
        "FoldedDistribution",
        base,
        ("y", *base.arguments[1:]),
        lambda *p: dist.FoldedDistribution(base.make(*p)),
        lambda y, *p: log(exp(base.density(y, *p)) + exp(base.density(-y, *p))) if y >= 0 else -inf,
        lambda y, *p: (inside := between(base, -y, y, p) if y > 0 else mpf(0), 1 - inside),
    )


def masked(base):
    return wrap(
        "MaskedDistribution",
        base,
        (base.arguments[0], "#mask", *base.arguments[1:]),
        lambda mask, *p: dist.MaskedDistribution(base.make(*p), mask.astype(bool)),
        lambda y, mask, *p: base.density(y, *p) if mask else mpf(0),
        lambda y, _, *p: base.tails(y, *p),
    )


def repeated(base, size):
    """`size` independent copies, as one event."""
    copies = wrap(
        "Independent",
        base,
        base.arguments,
        lambda *p: dist.Independent(dist.ExpandedDistribution(base.make(*p), (size,)), 1),
        lambda y, *p: fsum(base.density(entry, *p) for entry in y),
    )
    return replace(copies, names=("ExpandedDistribution", *copies.names))
