"""The coordinates that a structure gives, against the density's own slope and curvature in them."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import ppl
from ppl import distributions as dist
from ppl.density.target import Target
from ppl.inference.arviz_versions import arviz
from ppl.inference.reparameterize.elimination import eliminated
from ppl.inference.reparameterize.recentred import Recentred
from ppl.inference.reparameterize.structured import StructuredEffects

STEPS = 1e-4, -1e-4
_generator = np.random.default_rng(0)
PUPIL = _generator.integers(24, size=90)  # unbalanced, and each in one class of one school
CLASS, SCHOOL, TIME = np.arange(24) // 3, np.arange(8) // 3, _generator.normal(size=90)
Y = _generator.poisson(np.exp(1 + 0.5 * _generator.normal(size=24)[PUPIL] + 0.2 * TIME))
FRAME = pd.DataFrame({"y": Y, "year": 2000 + TIME, "pupil": PUPIL, "class_": CLASS[PUPIL]})


def normal(name, loc=0, scale=1, shape=()):
    return ppl.assume(name, dist.Normal(loc, scale), shape=shape)


def scale(name, shape=()):
    return ppl.assume(name, dist.Exponential(1), shape=shape)


def added():
    schools, classes = normal("schools", 0, scale("a"), 3), normal("classes", 0, scale("b"), 8)
    return normal("mean") + (schools[SCHOOL] + classes)[CLASS][PUPIL] + normal("pupils", 0, scale("c"), 24)[PUPIL]


def under_their_means():
    schools = normal("schools", normal("mean"), scale("a"), 3)
    classes = normal("classes", schools[SCHOOL], 2 * scale("b"), 8)
    return normal("pupils", classes[CLASS], scale("c"), 24)[PUPIL] + normal("slope") * TIME


def in_both_spellings():
    classes = normal("mean") + 3 * scale("b") * normal("classes", shape=8)
    return normal("pupils", classes[CLASS], scale("c"), 24)[PUPIL]


def with_slopes():
    root = scale("b", 2)[:, None] * ppl.assume("factor", dist.LKJCholesky(2))
    classes = (root @ normal("classes", shape=(2, 8))).T[CLASS]
    effects = (classes + normal("pupils", 0, scale("c", 2), (24, 2)))[PUPIL]
    return normal("mean") + effects[:, 0] + effects[:, 1] * TIME


def by_hand(predictor, family):
    def model():
        eta = predictor()
        ppl.observe("y", dist.Poisson(jnp.exp(eta)) if family == "poisson" else dist.Normal(eta, scale("sigma")), Y)

    return ppl.model(model)()


MODELS = {
    "three levels": lambda: by_hand(added, "poisson"),
    "under their means": lambda: by_hand(under_their_means, "normal"),
    "in both spellings": lambda: by_hand(in_both_spellings, "normal"),
    "with slopes": lambda: by_hand(with_slopes, "poisson"),
    "far from the origin": lambda: ppl.regression("y ~ 1 + (year | class_) + (1 | pupil)", FRAME),
}


def recentred(model):
    return Recentred(Target(model, adtype=ppl.AutoReverse(), backend="jax"), moves=True)


def moved(model):
    """Any point, in the coordinates that suit it."""
    plain = recentred(model)
    x = np.random.default_rng(1).uniform(-0.5, 0.5, plain.dimension)
    density = plain.reparameterized(eliminated(plain, StructuredEffects.of(plain), x))
    return density, density.located(x)


@pytest.mark.parametrize("name", MODELS)
def test_nested_effects_become_independent_and_standard(name):
    density, z = moved(MODELS[name]())
    layout = density.target.layout
    ahead, behind = (np.array([density.value_and_gradient(z + h)[1] for h in way * np.eye(len(z))]) for way in STEPS)
    slope, hessian = density.value_and_gradient(z)[1], (ahead - behind) / np.ptp(STEPS)
    is_effect, is_free = layout.is_in(density.effects), ~layout.is_constrained
    np.testing.assert_allclose(-hessian[is_effect][:, is_free], np.eye(len(z))[is_effect][:, is_free], atol=1e-6)
    np.testing.assert_allclose(-slope[is_effect], z[is_effect], atol=1e-8)


def test_the_scales_share_what_blurs_a_class():
    """In a balanced design a class's mean has the variance c^2 / 3 + sigma^2 / 12."""
    frame = pd.DataFrame({"y": np.sin(np.arange(96)), "pupil": np.arange(96) // 4, "class_": np.arange(96) // 12})
    density, z = moved(ppl.regression("y ~ 1 + (1 | class_) + (1 | pupil)", frame))
    values, numbers = density.target.constrain(density.placed(z).x), density.effects["r_class_"].numbers
    parts = np.array([0, values["sd_pupil"] ** 2 / 3, values["sigma"] ** 2 / 12])
    np.testing.assert_allclose(numbers(density.reparameterization).precision, 1 / parts.sum())
    np.testing.assert_allclose(numbers(density.reparameterization).shares, parts / parts.sum(), atol=0.03)


def test_steps_that_act_through_their_sums_stay_as_written():
    density, _ = moved(by_hand(lambda: np.tri(90, 30) @ (scale("s") * normal("steps", shape=30)), "normal"))
    assert list(density.effects) == ["steps"] and not density.reparameterization.any()


@pytest.mark.parametrize("tiny", [1e-8, 1e-200])
@pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")
@pytest.mark.integration
def test_chains_leave_a_start_at_a_tiny_scale(tiny):
    model = by_hand(lambda: normal("mean") + scale("s") * normal("z", shape=24)[PUPIL], "normal")
    usual, found = (ppl.sample(model, init=init, draws=400, seed=1) for init in (None, {"s": tiny}))
    errors = [float(arviz().mcse(fit, var_names="s")["s"]) for fit in (usual, found)]
    assert abs(float(usual.posterior["s"].mean() - found.posterior["s"].mean())) < 4 * np.hypot(*errors) < 0.2


def test_a_model_with_no_structure_is_left_to_be_probed():
    assert not StructuredEffects.of(recentred(by_hand(lambda: jnp.tanh(added()), "normal")))
