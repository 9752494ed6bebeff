import dataclasses
import threading
from contextlib import ExitStack
from itertools import permutations

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ppl
from ppl import distributions as dist
from ppl.contexts.base import active
from tests.demos import assert_same_draws, normal_mean

pytestmark = pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")


def test_nesting_in_any_order_changes_nothing():
    model = normal_mean()

    def run():
        return ppl.LogDensity(model).logdensity([0.3]), ppl.sample(model, draws=20, warmup=20, chains=2, seed=3)

    value, fit = run()
    makers = [ppl.DefaultContext, ppl.DebugContext, lambda: ppl.ADTypeCheck(ppl.AutoReverse())]
    for order in permutations(makers):
        with ExitStack() as stack:
            for make in (*order, lambda: ppl.CallbackContext(after=lambda site: 99)):
                stack.enter_context(make())
            nested_value, nested_fit = run()
        assert nested_value == value
        assert_same_draws(fit, nested_fit)


def test_callbacks_see_concrete_immutable_sites_in_order():
    seen = []

    def after(site):
        seen.append((site.name, float(site.value)))
        with pytest.raises(dataclasses.FrozenInstanceError):
            site.value = 0

    with ppl.CallbackContext(before=lambda site: seen.append(site.name), after=after):
        ppl.LogDensity(normal_mean()).logdensity_and_gradient([0.5])
    assert seen == ["m", ("m", 0.5), "y", ("y", 2.0)]


def test_the_stack_unwinds_after_an_exception():
    with pytest.raises(ZeroDivisionError), ppl.DefaultContext(), ppl.CallbackContext(after=lambda _: 1 / 0):
        ppl.log_joint(normal_mean().prefix("a"), {"a.m": 0})
    assert active() == ()
    assert np.isfinite(ppl.log_joint(normal_mean(), {"m": 0}))


def test_contexts_follow_chains_but_do_not_leak_into_other_threads():
    threads = set()
    with ppl.CallbackContext(after=lambda _: threads.add(threading.current_thread().name)):
        stranger = threading.Thread(target=ppl.log_joint, args=(normal_mean(), {"m": 0}))
        stranger.start()
        stranger.join()
        assert not threads
        ppl.sample(normal_mean(), adtype=ppl.AutoReverse(compile=False), draws=2, warmup=2, chains=2, seed=0)
    assert any(name.startswith("ppl-chain") for name in threads)


def test_contexts_leave_nothing_in_compiled_code():
    density = ppl.LogDensity(normal_mean())
    code = jax.jit(density._target.gradient.recording.inline).lower(np.zeros(1)).as_text()
    assert "stablehlo.multiply" in code
    assert "custom_call" not in code and "probe" not in code


def test_the_debug_table_points_at_the_first_non_finite_site(capsys):
    @ppl.model
    def broken():
        scale = ppl.assume("[red]<b>\x1b[2J", dist.Normal(0, 1), shape=2)
        ppl.observe("y", dist.Normal(0, -jnp.abs(scale)), np.ones(2))
        ppl.factor("later", -np.inf)

    with pytest.raises(ppl.ModelError, match="site 'y'"), ppl.DebugContext() as debug:
        ppl.sample(broken())
    table = capsys.readouterr().out
    (marked,) = [line for line in table.splitlines() if line.startswith("->")]
    assert marked.split()[1:8] == ["y", "observe", "Normal", "(2,)", "[1.", "1.]", "-inf"]
    assert "test_stack.py" in marked and debug.first_non_finite.name == "y"
    assert "[red]<b>" in table and "\x1b" not in table and "<b>" not in debug._repr_html_()
