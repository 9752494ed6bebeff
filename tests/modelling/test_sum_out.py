"""The density of `sum_out`, beside sums over every assignment of the variables, with SciPy's densities."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import ppl
from ppl import distributions as dist

GENERATOR = np.random.default_rng(3)
X, Y = GENERATOR.normal(size=(6, 2)), GENERATOR.normal(size=6)
COUNTS, SEEN = np.array([0, 3, 1, 0, 0, 2]), np.array([0, 1, 0, 0, 0, 1])
GROUPS, STARTS = np.array([2, 0, 0, 1, 2, 0]), np.array([1, 1, 0, 0, 1, 0])
POINT = np.array([0.3, -0.7, 1.1, 0.4])


def modelled(statements):
    @ppl.model
    def model():
        statements(ppl.assume("t", dist.Flat(), shape=4))

    return model()


def over_all(values, count, log_joint):
    return special.logsumexp([log_joint(np.array(z)) for z in product(values, repeat=count)])


def normal(t, y=Y, **options):
    return lambda z: ppl.observe("y", dist.Normal(t[z], 1), y, **options)


def coin(t, z):
    return stats.bernoulli.logpmf(z, special.expit(t[3])).sum()


def transition(t, xp=np):
    """From state 0 only state 1 can follow."""
    p = 1 / (1 + xp.exp(-t[3]))
    return xp.array([[0, 1, 0], [0, p, 1 - p], [p / 2, p / 2, 1 - p]])


def chain(z, initial, matrices, starts):
    initial, matrices = np.broadcast_to(initial, (len(z), 3)), np.broadcast_to(matrices, (len(z), 3, 3))
    with np.errstate(divide="ignore"):
        return sum(
            np.log(initial[n, z[n]] if starts[n] or not n else matrices[n, z[n - 1], z[n]]) for n in range(len(z))
        )


def regressions(t):
    def body(z):
        ppl.observe("y", dist.NormalGLM(X, t[z], jnp.stack([t[:2], t[2:]])[z], 1.5), Y)
        ppl.observe("counts", dist.PoissonLogGLM(X, t[0] * z, t[1:3]), COUNTS)
        ppl.factor("bonus", z * X[:, 0])

    ppl.sum_out("z", dist.BernoulliLogitGLM(X, t[3], t[:2]), body, per="row")


def regressions_joint(t, z):
    mean = t[z] + (X * t.reshape(2, 2)[z]).sum(1)
    rows = stats.norm.logpdf(Y, mean, 1.5) + stats.poisson.logpmf(COUNTS, np.exp(t[0] * z + X @ t[1:3])) + z * X[:, 0]
    return (rows + stats.bernoulli.logpmf(z, special.expit(t[3] + X @ t[:2]))).sum()


def switching(t, is_early):
    """The early rate is negative, and its root NaN, in the last row, which is never early."""
    is_early &= np.arange(6) < 5
    rate = jnp.where(is_early, t[0] * np.array([1, 2, 3, 4, 5, -1]), t[2])
    ppl.observe("counts", dist.Poisson(jnp.sqrt(rate)), COUNTS)
    mean = jnp.cumsum(jnp.where(is_early, t[1], t[3] * X[:, 0]))
    ppl.observe("y", dist.Normal(mean + jnp.where(is_early, 1, t[0]), jnp.where(is_early[::-1], t[2], t[3])), Y)


def switching_rows(t, is_early):
    is_early &= np.arange(6) < 5
    counts = stats.poisson.logpmf(COUNTS, np.sqrt(np.where(is_early, t[0] * np.arange(1, 7), t[2])))
    mean = np.cumsum(np.where(is_early, t[1], t[3] * X[:, 0])) + np.where(is_early, 1, t[0])
    return counts + stats.norm.logpdf(Y, mean, np.where(is_early[::-1], t[2], t[3]))


def nested(t):
    def body(site):
        def visit(z):
            ppl.observe("counts", dist.Poisson(z * jnp.exp(t[0])), COUNTS)

        ppl.sum_out("z", dist.Bernoulli(site * jax.nn.sigmoid(t[1])), visit, per="row")

    ppl.sum_out("site", dist.Bernoulli(logits=t[3]), body, per=GROUPS)


def nested_joint(t, both):
    site, z = both[:3], both[3:]
    rows = stats.bernoulli.logpmf(z, site[GROUPS] * special.expit(t[1])) + stats.poisson.logpmf(
        COUNTS, z * np.exp(t[0])
    )
    return coin(t, site) + rows.sum()


def chain_in_one(t):
    def body(shift):
        ppl.sum_out("z", dist.MarkovChain([0.2, 0.3, 0.5], transition(t, jnp), STARTS[:4]), normal(t + shift, Y[:4]))

    ppl.sum_out("shift", dist.Bernoulli(0.25), body)


SHARES = special.softmax(X[:, :1] * np.arange(3), axis=1)
MIXING = np.linspace(0, 1, 6)[:, None, None]
CASES = {
    "one in all": (
        lambda t: ppl.sum_out(
            "z", dist.DiscreteUniform(2, 5), lambda z: ppl.observe("y", dist.Normal(t[1 * (np.arange(6) < z)], 1), Y)
        ),
        lambda t: over_all(range(2, 6), 1, lambda z: stats.norm.logpdf(Y, t[1 * (np.arange(6) < z)]).sum() - np.log(4)),
    ),
    "many values, which choose between arrays": (
        lambda t: ppl.sum_out("z", dist.DiscreteUniform(0, 11), lambda z: switching(t, np.arange(6) < z / 2)),
        lambda t: over_all(range(12), 1, lambda z: switching_rows(t, np.arange(6) < z / 2).sum() - np.log(12)),
    ),
    "regressions by row": (regressions, lambda t: over_all((0, 1), 6, lambda z: regressions_joint(t, z))),
    "occupancy": (
        lambda t: ppl.sum_out(
            "z",
            dist.Bernoulli(logits=t[:3]),
            lambda z: ppl.observe("y", dist.Bernoulli(z * jax.nn.sigmoid(t[3])), SEEN),
            per=GROUPS,
        ),
        lambda t: over_all(
            (0, 1),
            3,
            lambda z: (
                stats.bernoulli.logpmf(z, special.expit(t[:3])).sum()
                + stats.bernoulli.logpmf(SEEN, z[GROUPS] * special.expit(t[3])).sum()
            ),
        ),
    ),
    "abundance, with ranges that differ": (
        lambda t: ppl.sum_out(
            "z",
            dist.Binomial(np.array([5, 1, 2]), logits=t[0]),
            lambda z: ppl.observe("y", dist.Binomial(z, jax.nn.sigmoid(t[1])), COUNTS),
            per=GROUPS,
        ),
        lambda t: over_all(
            range(6),
            3,
            lambda z: (
                stats.binom.logpmf(z, [5, 1, 2], special.expit(t[0])).sum()
                + stats.binom.logpmf(COUNTS, z[GROUPS], special.expit(t[1])).sum()
            ),
        ),
    ),
    "a prior of 0, and the user's log of 0": (
        lambda t: ppl.sum_out(
            "z",
            dist.Categorical(transition(t, jnp)[1]),
            lambda z: ppl.factor("y", Y * t[0] + jnp.log((z != 1) * t[2] + SEEN) * jnp.exp(t[1])),
            per="row",
        ),
        lambda t: over_all(
            (1, 2),
            6,
            lambda z: sum(np.log(transition(t)[1][z]) + Y * t[0] + np.log((z != 1) * t[2] + SEEN) * np.exp(t[1])),
        ),
    ),
    "weights in groups": (
        lambda t: ppl.sum_out("z", dist.Bernoulli(logits=t[3]), normal(t, weights=COUNTS), per=GROUPS),
        lambda t: over_all((0, 1), 3, lambda z: coin(t, z) + COUNTS @ stats.norm.logpdf(Y, t[z[GROUPS]])),
    ),
    "weights stand for copies of a row": (
        lambda t: ppl.sum_out("z", dist.Bernoulli(logits=t[3]), normal(t, weights=COUNTS), per="row"),
        lambda t: over_all((0, 1), 6, lambda z: coin(t, z) + stats.norm.logpdf(Y.repeat(COUNTS), t[z]).sum()),
    ),
    "a masked table": (
        lambda t: ppl.sum_out(
            "z",
            dist.Bernoulli(logits=t[3]),
            lambda z: ppl.observe("y", dist.Normal(t[z], 1).mask(X > -1), np.where(X > -1, X, np.nan)),
            per="row",
        ),
        lambda t: over_all((0, 1), 6, lambda z: coin(t, z) + stats.norm.logpdf(X, t[z, None])[X > -1].sum()),
    ),
    "nested": (nested, lambda t: over_all((0, 1), 9, lambda z: nested_joint(t, z))),
    "one chain": (
        lambda t: ppl.sum_out("z", dist.MarkovChain([1, 0, 0], transition(t, jnp)), normal(t, Y[:5])),
        lambda t: over_all(
            range(3), 5, lambda z: chain(z, [1, 0, 0], transition(t), [0] * 5) + stats.norm.logpdf(Y[:5], t[z]).sum()
        ),
    ),
    "chains whose probabilities go by row": (
        lambda t: ppl.sum_out(
            "z", dist.MarkovChain(SHARES, MIXING * transition(t, jnp) + (1 - MIXING) / 3, STARTS), normal(t)
        ),
        lambda t: over_all(
            range(3),
            6,
            lambda z: (
                chain(z, SHARES, MIXING * transition(t) + (1 - MIXING) / 3, STARTS) + stats.norm.logpdf(Y, t[z]).sum()
            ),
        ),
    ),
    "chains inside one variable": (
        chain_in_one,
        lambda t: special.logsumexp(
            [
                over_all(
                    range(3),
                    4,
                    lambda z, shift=shift: (
                        chain(z, [0.2, 0.3, 0.5], transition(t), STARTS) + stats.norm.logpdf(Y[:4], t[z] + shift).sum()
                    ),
                )
                for shift in (0, 1)
            ],
            b=[0.75, 0.25],
        ),
    ),
}


def slopes(function, point, step=1e-5):
    with np.errstate(divide="ignore"):
        return np.array([(function(point + move) - function(point - move)) / (2 * step) for move in step * np.eye(4)])


def assert_matches(case, adtype):
    statements, exact = CASES[case]
    value, gradient = ppl.LogDensity(modelled(statements), adtype=adtype).logdensity_and_gradient(POINT)
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(value, exact(POINT), rtol=1e-12)
    np.testing.assert_allclose(gradient, slopes(exact, POINT), atol=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_density_and_gradient(case):
    assert_matches(case, ppl.AutoReverse())


@pytest.mark.integration
@pytest.mark.parametrize("case", ["occupancy", "a prior of 0, and the user's log of 0", "nested", "one chain"])
@pytest.mark.parametrize(
    "adtype",
    [ppl.AutoForward(), ppl.AutoFiniteDiff(), ppl.AutoReverse(compile=False), ppl.AutoForward(compile=False)],
    ids=repr,
)
def test_other_ad_types(case, adtype):
    with ppl.ADTypeCheck(adtype):
        assert_matches(case, adtype)


@pytest.mark.integration
@pytest.mark.parametrize("case", ["occupancy", "a prior of 0, and the user's log of 0", "nested"])
@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
def test_second_derivatives_where_values_are_impossible(case, outer):
    model = modelled(CASES[case][0])
    gradient = jax.jit(jax.grad(lambda t: ppl.log_joint(model, {"t": t})))
    np.testing.assert_allclose(jax.jit(outer(gradient))(POINT), slopes(gradient, POINT), atol=1e-7)


def test_a_chain_survives_a_state_whose_probability_underflows():
    y = np.array([60.0, 0.0, 0.0])  # the first row makes state 0 less likely than 1e-700, and the others need it
    model = modelled(
        lambda t: ppl.sum_out("z", dist.MarkovChain([0.5, 0.5], [[0.5, 0.5], [0, 1]]), normal(60 * t[:2], y))
    )
    exact = stats.norm.logpdf(y).sum() + 3 * np.log(0.5)
    np.testing.assert_allclose(ppl.LogDensity(model).logdensity(np.array([0.0, 1, 0, 0])), exact, rtol=1e-12)


def test_the_program_does_not_grow_with_the_values():
    def runs_and_size(count):
        runs = []

        def body(z):
            runs.append(ppl.observe("y", dist.Normal(jnp.where(np.arange(6) < z, theta[0], theta[1]), 1), Y))

        def statements(t):
            nonlocal theta
            theta = t
            ppl.sum_out("z", dist.DiscreteUniform(1, count), body)

        theta = None
        density = ppl.LogDensity(modelled(statements))
        return len(str(jax.make_jaxpr(density.logdensity)(POINT)).split(" = ")), len(runs)

    assert runs_and_size(112) == runs_and_size(12)


def _groups_as(kind):
    letters = np.array(list("abc"))[GROUPS]
    return {
        "text": letters,
        "a list": letters.tolist(),
        "numbers from 1": GROUPS + 1,
        "floats": GROUPS * 1.0,
        "a Series": pd.Series(letters),
        "dates": pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(GROUPS, "D")),
        "a Categorical": pd.Series(pd.Categorical.from_codes(GROUPS, list("zyx"))),
    }[kind]


@pytest.mark.parametrize("kind", ["text", "a list", "numbers from 1", "floats", "a Series", "dates", "a Categorical"])
def test_groups_as_users_hold_them(kind):
    @ppl.model
    def model(site, seen):
        t = ppl.assume("t", dist.Flat(), shape=4)
        p, logits = jax.nn.sigmoid(t[3]), t[:3] if kind in ("floats", "a Categorical") else t[GROUPS]
        ppl.sum_out(
            "z", dist.Bernoulli(logits=logits), lambda z: ppl.observe("y", dist.Bernoulli(z * p), seen), per=site
        )

    found = ppl.LogDensity(model(_groups_as(kind), SEEN)).logdensity(POINT)
    np.testing.assert_allclose(found, CASES["occupancy"][1](POINT), rtol=1e-12)


def test_fix_condition_and_prefix():
    model = modelled(lambda t: ppl.sum_out("z", dist.Bernoulli(logits=t[3]), normal(t), per=GROUPS))
    z = np.array([1, 0, 1])
    rows = stats.norm.logpdf(Y, POINT[z[GROUPS]]).sum()
    found = [
        ppl.LogDensity(one).logdensity(POINT) for one in (model.fix({"z": z}), model.prefix("a").condition({"a.z": z}))
    ]
    np.testing.assert_allclose(found, [rows, rows + coin(POINT, z)])
    with pytest.raises(ppl.DataError, match="values from 0 to 1, but was given 2"):
        ppl.check_model(model.fix({"z": 2}))
    with pytest.raises(ppl.ModelError, match="'z' is summed out"):
        ppl.log_likelihood(model, {"t": POINT, "z": z})


def test_a_missing_predictor_is_blamed_before_text_or_a_masked_outcome():
    @ppl.model
    def model(d):
        p, was_made = jax.nn.sigmoid(ppl.assume("b", dist.Flat()) * d["wind"]), d["seen"].notna()
        ppl.sum_out(
            "z", COIN, lambda z: ppl.observe("y", dist.Bernoulli(z * p).mask(was_made), d["seen"]), per=d["site"]
        )

    with pytest.raises(ppl.DataError, match="NaN .* row 1, column 'wind'"):
        ppl.check_model(model(pd.DataFrame({"site": ["a", "a"], "seen": [1, np.nan], "wind": [0.3, np.nan]})))


def test_series_start_as_the_manual_says():
    @ppl.model
    def model(d):
        t = ppl.assume("t", dist.Flat(), shape=4)
        matrices = MIXING * transition(t, jnp) + (1 - MIXING) / 3
        ppl.sum_out("z", dist.MarkovChain(SHARES, matrices, ~d["subject"].duplicated()), normal(t, d["y"]))

    found = ppl.LogDensity(model(pd.DataFrame({"subject": list("cbbbaa"), "y": Y}))).logdensity(POINT)
    np.testing.assert_allclose(found, CASES["chains whose probabilities go by row"][1](POINT), rtol=1e-12)


def test_contexts_see_concrete_sites():
    statements, exact = CASES["occupancy"]
    with ppl.DebugContext(show=False) as debug, ppl.DefaultContext() as record:
        ppl.log_joint(modelled(statements), {"t": POINT})
    assert list(debug.sites) == ["t", "z", "y"] and debug.first_non_finite is None and "in z" in str(debug)
    np.testing.assert_array_equal(debug.sites["z"].value, [1, 0, 0])  # seen; a prior of 0.33; of 0.75, and missed twice
    assert np.isfinite(np.asarray(debug.sites["y"].distribution.probs))
    np.testing.assert_allclose(record.log_likelihood, exact(POINT))


COIN = dist.Bernoulli(0.5)


def _crossed(t):
    ppl.sum_out("a", COIN, lambda a: ppl.sum_out("b", COIN, normal(t + a), per=GROUPS), per="row")


def _two_weights(t):
    ppl.sum_out("z", COIN, lambda z: (normal(t, weights=COUNTS)(z), ppl.factor("other", z * Y)), per="row")


REFUSED = {
    "infinitely many values": lambda t: ppl.sum_out("z", dist.Poisson(3.0), normal(t)),
    "single whole numbers, which Normal is not": lambda t: ppl.sum_out("z", dist.Normal(0, 1), normal(t)),
    "it has 1,000,001 values": lambda t: ppl.sum_out("z", dist.DiscreteUniform(0, 10**6), normal(t)),
    "holds each row for each of 100,000 values": lambda t: ppl.sum_out(
        "z", dist.DiscreteUniform(1, 10**5), lambda z: ppl.observe("y", dist.Normal(t[0] * z, 1), np.zeros(10**6))
    ),
    "holds each row for each of 99,999 values": lambda t: ppl.sum_out(
        "a", dist.DiscreteUniform(1, 99_999), lambda a: ppl.sum_out("b", dist.DiscreteUniform(1, 10**5), normal(t * a))
    ),
    "depends on a parameter": lambda t: ppl.sum_out("z", dist.DiscreteUniform(0, t[0].astype(int)), normal(t)),
    "Site 'u': it is a parameter in the body": lambda t: ppl.sum_out("z", COIN, lambda z: ppl.assume("u", dist.Flat())),
    "Site 'd': it is in the body": lambda t: ppl.sum_out("z", COIN, lambda z: ppl.deterministic("d", z)),
    "observes nothing": lambda t: ppl.sum_out("z", COIN, lambda z: None),
    "must be a function": lambda t: ppl.sum_out("z", COIN, 3),
    "per has 5 rows, but 'y' in its body has 6": lambda t: ppl.sum_out("z", COIN, normal(t), per=GROUPS[:5]),
    "each of 4 rows, but 'y' in its body has 6": lambda t: ppl.sum_out(
        "z", dist.Bernoulli(logits=t), normal(t), per="row"
    ),
    "3 groups, but its distribution has 4 entries": lambda t: ppl.sum_out(
        "z", dist.Bernoulli(logits=t), normal(t), per=list("cabbca")
    ),
    "sorted order or in the order of the rows": lambda t: ppl.sum_out(
        "z", dist.Bernoulli(logits=t[:3]), normal(t), per=["s2", "s2", "s9", "s9", "s10", "s10"]
    ),
    "could mean either": lambda t: ppl.sum_out("z", dist.Bernoulli(logits=t[0] * Y), normal(t), per=[1, 0, 2, 3, 4, 5]),
    "no rows": lambda t: ppl.sum_out("z", dist.MarkovChain([1, 0], np.eye(2)), normal(t, Y[:0])),
    "function of one value": lambda t: ppl.sum_out("z", COIN, lambda: None),
    "index -1 .*is out of range": lambda t: ppl.sum_out("z", COIN, lambda z: normal(t)(z - 1)),
    "differs between rows of one group, first at row 2": lambda t: ppl.sum_out(
        "z", dist.Bernoulli(logits=t[0] * Y), normal(t), per=GROUPS
    ),
    "one variable in all": lambda t: ppl.sum_out("z", dist.Bernoulli(logits=t[0] * Y), normal(t)),
    "per is 'site'": lambda t: ppl.sum_out("z", COIN, normal(t), per="site"),
    "per is missing at row": lambda t: ppl.sum_out("z", COIN, normal(t), per=np.where(SEEN, np.nan, 1)),
    "per is -1 at row": lambda t: ppl.sum_out("z", COIN, normal(t), per=GROUPS - 1),
    "runs once for all the values": lambda t: ppl.sum_out("z", COIN, lambda z: normal(t)(1 if z else 0)),
    "index 4 .*is out of range": lambda t: ppl.sum_out("z", dist.DiscreteUniform(1, 4), normal(t)),
    "index 2 .*is out of range": lambda t: ppl.sum_out(
        "z", dist.DiscreteUniform(1, 2), lambda z: ppl.observe("y", dist.Normal(t[0], jnp.array([1.0, 2.0])[z]), Y)
    ),
    "y is NaN": lambda t: ppl.sum_out("z", COIN, normal(t, np.where(SEEN, np.nan, Y)), per="row"),
    "No finite starting point.* site 'z'": lambda t: ppl.sum_out(  # NaN must not merely rule out a value
        "z",
        COIN,
        lambda z: ppl.observe("y", dist.Normal(jnp.where(z, t[0] * np.where(SEEN, np.nan, 1), 0), 1), Y),
        per="row",
    ),
    "first at group 0, where no value is possible": lambda t: ppl.sum_out(
        "z", COIN, lambda z: ppl.observe("y", dist.Binomial(z, logits=t[0]), COUNTS), per=GROUPS
    ),
    "'b' in its body ties together rows": _crossed,
    "needs the same weight": _two_weights,
    "weights must be 0 or 1": lambda t: ppl.sum_out(
        "z", dist.MarkovChain([1, 0], np.eye(2)), normal(t, weights=COUNTS)
    ),
    "takes no groups as per": lambda t: ppl.sum_out("z", dist.MarkovChain([1, 0], np.eye(2)), normal(t), per=GROUPS),
    "add up to 1": lambda t: ppl.sum_out("z", dist.MarkovChain([1, 0], np.ones((2, 2))), normal(t)),
    r"numbers of rows: \[4, 6\]": lambda t: dist.MarkovChain(SHARES[:4], np.eye(3), STARTS),
    "For K states": lambda t: ppl.sum_out("z", dist.MarkovChain([1, 0], np.eye(3)), normal(t)),
    "Flag the first row": lambda t: ppl.sum_out("z", dist.MarkovChain([1, 0], np.eye(2), GROUPS), normal(t)),
    "for hidden states": lambda t: ppl.observe("y", dist.MarkovChain([1, 0], np.eye(2)), SEEN),
    "used twice": lambda t: ppl.sum_out("y", COIN, normal(t)),
    "summed out of the model, with ppl.sum_out": lambda t: ppl.assume("z", COIN),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    with pytest.raises(ppl.PPLError, match=message):
        ppl.check_model(modelled(REFUSED[message]))


def test_a_kernel_that_is_asked_for_is_refused():
    def statements(t):
        ppl.sum_out("z", COIN, lambda z: ppl.observe("y", dist.NormalGLM(X, t[z], t[:2], 1, backend="opencl"), Y))

    with pytest.raises(ppl.BackendError, match="sum_out"):
        ppl.check_model(modelled(statements))
