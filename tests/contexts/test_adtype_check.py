import contextlib
import inspect
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ppl
from tests.demos import ADTYPES, EAGER_ADTYPES, counts, normal_mean, regression

pytestmark = pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")

MODELS = {"plain": normal_mean(), "opencl": regression(*counts(), backend="opencl")}


def flat_gradient(model, adtype):
    density = ppl.LogDensity(model, adtype=adtype)
    return density.logdensity_and_gradient(np.zeros(density.dimension))


def gradient_of_function(model, adtype):
    density = ppl.LogDensity(model, adtype=adtype)
    return ppl.ad_gradient(adtype, density.logdensity)(np.zeros(density.dimension))


def check_gradient(model, adtype):
    return ppl.testing.check_gradient(model, adtype=adtype, reference=adtype, points=1)


ROUTINES = {
    ppl.sample: lambda model, adtype: ppl.sample(model, adtype=adtype, draws=3, warmup=3, chains=2, seed=0),
    ppl.maximum_a_posteriori: lambda model, adtype: ppl.maximum_a_posteriori(model, adtype=adtype),
    ppl.maximum_likelihood: lambda model, adtype: ppl.maximum_likelihood(model, adtype=adtype),
    ppl.laplace: lambda model, adtype: ppl.laplace(model, adtype=adtype, draws=10, seed=0),
    ppl.pathfinder: lambda model, adtype: ppl.pathfinder(model, adtype=adtype, draws=10, paths=1, seed=0),
    ppl.advi: lambda model, adtype: ppl.advi(model, adtype=adtype, draws=10, seed=0),
    ppl.check_model: lambda model, adtype: ppl.check_model(model, adtype=adtype),
    ppl.LogDensity: flat_gradient,
    ppl.ad_gradient: gradient_of_function,
    ppl.testing.check_gradient: check_gradient,
}


def test_every_public_function_with_an_adtype_is_in_the_matrix():
    public = [getattr(module, name) for module in (ppl, ppl.testing, ppl.ocl) for name in module.__all__]
    inspectable = [f for f in public if callable(f) and not (isinstance(f, type) and issubclass(f, BaseException))]
    taking = {f for f in inspectable if "adtype" in inspect.signature(f).parameters}
    assert taking - {ppl.ADTypeCheck, ppl.ModeResult} == set(ROUTINES)


def expecting(mismatch):
    return pytest.raises(ppl.IncorrectADError) if mismatch else contextlib.nullcontext()


@pytest.mark.parametrize("routine", ROUTINES, ids=lambda routine: routine.__name__)
@pytest.mark.parametrize("name", MODELS)
def test_it_raises_exactly_on_the_mismatches(name, routine):
    """The models are shared, so most of these runs find their compiled code cached."""
    for actual, expected in product(ADTYPES, repeat=2):
        with expecting(actual != expected), ppl.ADTypeCheck(expected):
            ROUTINES[routine](MODELS[name], actual)


@pytest.mark.parametrize("routine", ROUTINES, ids=lambda routine: routine.__name__)
@pytest.mark.integration
def test_the_compile_setting(routine):
    for compiled, eager in zip(ADTYPES, EAGER_ADTYPES, strict=True):
        is_slow = routine in (ppl.pathfinder, ppl.advi) or (routine is ppl.laplace and eager.mode != "forward mode")
        for actual, expected in [(compiled, eager), (eager, compiled)] + [(eager, eager)] * (not is_slow):
            with expecting(actual != expected), ppl.ADTypeCheck(expected):
                ROUTINES[routine](MODELS["plain"], actual)


@pytest.mark.parametrize("adtype", EAGER_ADTYPES, ids=repr)
def test_uncompiled_types_on_a_kernel(adtype):
    with ppl.ADTypeCheck(adtype):
        found = flat_gradient(MODELS["opencl"], adtype)[1]
    np.testing.assert_allclose(found, flat_gradient(MODELS["opencl"], ppl.AutoReverse())[1], rtol=1e-6)


@pytest.mark.parametrize("adtype", [ppl.AutoForward(), ppl.AutoForward(compile=False)], ids=repr)
def test_an_optax_line_search_follows_the_adtype(adtype):
    with ppl.ADTypeCheck(adtype):
        assert ppl.maximum_a_posteriori(MODELS["plain"], adtype=adtype, optimizer=optax.lbfgs()).converged


def test_the_message_names_both():
    with pytest.raises(ppl.IncorrectADError, match="AutoForward.*AutoReverse"), ppl.ADTypeCheck(ppl.AutoForward()):
        ppl.sample(MODELS["plain"], adtype=ppl.AutoReverse())


@pytest.mark.parametrize("adtype", ADTYPES, ids=repr)
@pytest.mark.parametrize("work", [lambda: None, lambda: ppl.LogDensity(MODELS["plain"]).logdensity([0.0])])
def test_no_derivative_is_a_failure(adtype, work):
    with pytest.raises(ppl.IncorrectADError, match="no derivative"), ppl.ADTypeCheck(adtype):
        work()


@pytest.mark.parametrize(
    "drop",
    [
        lambda density: ppl.maximum_a_posteriori(density.model),
        lambda density: jax.grad(density.logdensity)(jnp.zeros(1)),
        lambda density: jax.jit(jax.grad(density.logdensity))(jnp.zeros(1)),
        lambda density: jax.grad(lambda m: ppl.log_joint(density.model, {"m": m}))(0.0),
    ],
)
def test_a_routine_that_drops_its_adtype_is_caught(drop):
    def broken(model, adtype):
        ppl.check_model(model, adtype=adtype)
        drop(ppl.LogDensity(model, adtype=adtype))

    with pytest.raises(ppl.IncorrectADError, match="found reverse"), ppl.ADTypeCheck(ppl.AutoForward()):
        broken(MODELS["plain"], ppl.AutoForward())


def test_bare_forward_mode_is_seen():
    with pytest.raises(ppl.IncorrectADError, match="found forward"), ppl.ADTypeCheck(ppl.AutoReverse()):
        jax.jit(jax.jacfwd(ppl.LogDensity(MODELS["plain"]).logdensity))(jnp.zeros(1))


@pytest.mark.parametrize("actual", ADTYPES, ids=repr)
def test_under_jit_and_vmap_that_ran_before(actual):
    gradients = jax.jit(jax.vmap(ppl.LogDensity(MODELS["plain"], adtype=actual).logdensity_and_gradient))
    gradients(np.zeros((3, 1)))
    for expected in ADTYPES * 2:
        with expecting(actual != expected), ppl.ADTypeCheck(expected):
            gradients(np.zeros((3, 1)))


def test_a_swallowed_error_is_raised_at_the_end():
    with pytest.raises(ppl.IncorrectADError, match="found reverse"), ppl.ADTypeCheck(ppl.AutoForward()):
        flat_gradient(MODELS["plain"], ppl.AutoForward())
        with contextlib.suppress(Exception):
            flat_gradient(MODELS["plain"], ppl.AutoReverse())
