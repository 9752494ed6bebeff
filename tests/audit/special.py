"""Incomplete gamma and beta functions at any precision. mpmath's own do not converge at large shapes."""

from functools import lru_cache
from itertools import count

from mpmath import exp, log, loggamma, mp, mpf
from scipy import special

ROUGH = 25  # digits; at this precision SciPy stands in at large shapes, where the fractions are slow near the mode


def log_beta(a, b):
    return loggamma(a) + loggamma(b) - loggamma(a + b)


def _fraction(first, term):
    """first + a1 / (b1 + a2 / (b2 + ...)) with (an, bn) = term(n), by Lentz's method."""
    value, c, d, settled, eps = first, first, 0, 0, 1000 * mp.eps
    for n in count(1):
        a, b = term(n)
        c, d = (b + a / c) or eps**2, 1 / ((b + a * d) or eps**2)
        value *= (step := c * d)
        settled = settled + 1 if abs(step - 1) < eps else 0
        if settled == 2:
            break
    return value


def gamma_tails(a, x):
    """P(a, x) and Q(a, x)."""
    return _gamma_tails(mpf(a), mpf(x), mp.dps)


def beta_tails(a, b, x, rest):
    """I_x(a, b) and its complement, where rest = 1 - x."""
    return _beta_tails(mpf(a), mpf(b), mpf(x), mpf(rest), mp.dps)


@lru_cache(4096)
def _gamma_tails(a, x, digits):
    if x <= 0:
        return mpf(0), mpf(1)
    if digits <= ROUGH and a > 1e4:
        return mpf(special.gammainc(float(a), float(x))), mpf(special.gammaincc(float(a), float(x)))
    front = exp(a * log(x) - x - loggamma(a))
    if x < a + digits / 4:
        lower = front / _fraction(a, lambda n: (-(a + n // 2) * x if n % 2 else n // 2 * x, a + n))
        return lower, 1 - lower
    upper = front / _fraction(x + 1 - a, lambda n: (n * (a - n), x + 2 * n + 1 - a))
    return 1 - upper, upper


@lru_cache(4096)
def _beta_tails(a, b, x, rest, digits):
    if x <= 0 or rest <= 0:
        return mpf(x > 0), mpf(x <= 0)
    if a > b:
        return _beta_tails(b, a, rest, x, digits)[::-1]
    if digits <= ROUGH and a > 1e4:
        return tuple(mpf(f(float(a), float(b), float(x))) for f in (special.betainc, special.betaincc))
    if x < 0.5 and x * (a + b) < a + digits / 4:
        lower = _beta_fraction(a, b, x, rest)
        return lower, 1 - lower
    upper = _beta_fraction(b, a, rest, x)
    return 1 - upper, upper


def _beta_fraction(a, b, x, rest):
    def term(n):
        m = n // 2
        return (-(a + m) * (a + b + m) if n % 2 else m * (b - m)) * x / ((a + n - 1) * (a + n)), 1

    return exp(a * log(x) + b * log(rest) - log_beta(a, b)) / (a * _fraction(mpf(1), term))
