"""Compiled code is shared, in a process and through the disk, and never changes an answer."""

import gc
import json
import os
import weakref
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax._src import compilation_cache
from jax.scipy.special import ndtr
from scipy import stats

import ppl
from ppl import distributions as dist
from ppl.tracing import cache, disk
from ppl.tracing.recording import Recording
from tests.demos import counts
from tests.tracing import twins


@pytest.mark.parametrize("name", twins.PAIRS)
def test_twins_get_their_own_answers(name):
    for side in (0, 1, 0):
        found, expected = twins.PAIRS[name](side)
        np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("name", ["a literal", "a closure", "a global", "a prior", "data in a kernel"])
def test_numbers_and_data_need_no_compilation(name, compilations):
    twins.PAIRS[name](0)
    compilations.clear()
    twins.PAIRS[name](1)
    assert compilations == []


@pytest.mark.integration
@pytest.mark.skipif(not disk.IS_USABLE, reason="this JAX is too old for the disk cache")
def test_twins_get_their_own_answers_in_a_later_process(python, tmp_path):
    script = """
        import json, sys
        import jax, numpy as np
        from tests.tracing import twins

        events = []
        jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
        found = [pair(int(sys.argv[1])) for pair in twins.PAIRS.values()]
        np.testing.assert_allclose(*np.moveaxis(found, 1, 0), rtol=1e-12)
        print(json.dumps([np.array(found).tobytes().hex(), events.count("/jax/compilation_cache/cache_hits")]))
    """
    first, twin, again = (json.loads(python(script, side, XDG_CACHE_HOME=str(tmp_path)).stdout) for side in (0, 1, 0))
    assert first[1] < twin[1] < again[1] and again[0] == first[0]


@pytest.mark.parametrize("adtype", [ppl.AutoForward(), ppl.AutoFiniteDiff()], ids=repr)
def test_cached_code_keeps_its_ad_type(adtype, compilations):
    def fit(used, seed):
        ppl.maximum_a_posteriori(twins.poisson(*counts(seed=seed)), adtype=used)

    fit(ppl.AutoReverse(), 0), fit(adtype, 0)
    compilations.clear()
    for used, other in [(adtype, ppl.AutoReverse()), (ppl.AutoReverse(), adtype)]:
        with ppl.ADTypeCheck(used):
            fit(used, 1)
        with pytest.raises(ppl.IncorrectADError, match=f"found {used.mode}"), ppl.ADTypeCheck(other):
            fit(used, 2)
    assert compilations == []


def frame(rows, seed):
    generator = np.random.default_rng(seed)
    x, (g, f) = generator.normal(size=rows), (generator.permutation(np.arange(rows) % k) for k in (12, 4))
    eta = 0.3 * x + generator.normal(0, 0.7, 12)[g]
    outcomes = {
        "y": 10.0**seed * (eta + generator.normal(size=rows)),
        "count": generator.negative_binomial(3, 3 / (3 + np.exp(eta + seed))),
        "time": generator.gamma(2, np.exp(eta)),
        "grade": generator.integers(3, size=rows),
        "flag": generator.random(rows) < 0.3,
    }
    return pd.DataFrame({"x": x, "g": g, "f": pd.Categorical(f), **outcomes})


@pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")
def test_a_fit_to_other_rows_compiles_nothing(compilations):
    for rows, seed in [(300, 0), (339, 1)]:
        compilations.clear()
        model = ppl.regression("y ~ x + f + (1 | g)", frame(rows, seed))
        fit = ppl.sample(model, draws=50, chains=2, seed=seed, progress=False)
        ppl.maximum_likelihood(model), ppl.advi(model, seed=seed)
        ppl.posterior_predictive(model, fit), ppl.pointwise_log_likelihood(model, fit)
        assert bool(compilations) == (seed == 0), compilations


def by_hand(rows):
    @ppl.model
    def model(x, g, y):
        u = ppl.assume("u", dist.Normal(0, ppl.assume("sd", dist.HalfNormal(y.std()))), shape=12)
        ppl.observe("y", dist.StudentT(4, u[g] + ppl.assume("b", dist.Normal(0, 1)) * x, y.std()), y)

    return model(rows["x"], rows["g"], rows["y"])


MODELS = {
    "by hand": by_hand,
    "slopes": partial(ppl.regression, "y ~ x * f + (x | g)"),
    "a further formula": partial(ppl.regression, ["y ~ s(x)", "sigma ~ f"]),
    "merged rows": partial(ppl.regression, "count ~ f", family="negative_binomial"),
    "zeros": partial(ppl.regression, ["count ~ x", "zero ~ x"], family="zero_inflated_poisson"),
    "classes": partial(ppl.regression, "grade ~ x + (1 | g)", family="categorical"),
    "tails that iterate": partial(ppl.regression, "time ~ x", family="gamma", censored="flag"),
}


@pytest.mark.parametrize("name", MODELS)
def test_other_rows_have_the_same_gradient_program(name):
    one, other = (ppl.LogDensity(MODELS[name](frame(*size)))._target.gradient for size in [(300, 0), (339, 1)])
    assert one.recording.program.key == other.recording.program.key


@pytest.mark.parametrize("adtype", [ppl.AutoForward(), ppl.AutoFiniteDiff()], ids=repr)
def test_the_directions_of_a_derivative_are_not_padded_as_rows_are(adtype):
    x, y = counts(columns=9)
    gradient = ppl.LogDensity(twins.poisson(x, y), adtype=adtype)._target.gradient
    np.testing.assert_allclose(gradient.in_turn(np.zeros((1, 9)))[1], [(y - 1) @ x], rtol=1e-6, strict=True)


def test_a_routine_runs_the_model_a_few_times_however_long_it_takes():
    runs = []

    @ppl.model
    def model(y):
        runs.append(None)
        ppl.observe("y", dist.Normal(ppl.assume("mean", dist.Flat()), ppl.assume("sd", dist.HalfFlat())), y)

    ppl.maximum_a_posteriori(model(np.arange(9.0)))
    assert len(runs) == 3  # to check it, and to record it with its prior and without
    ppl.maximum_likelihood(model(np.arange(9.0)))
    assert len(runs) == 4  # its structure is read from the check


def as_argument(data):
    return lambda x: (data * x).sum()


def in_a_callback(data):
    return lambda x: jax.pure_callback(lambda x: np.sum(data) * x, jax.typeof(x), x)


def in_a_loops_helper(data):
    return lambda x: jax.lax.scan(lambda x, _: (jax.jit(as_argument(data))(x), None), x, length=1)[0]


@pytest.mark.parametrize("using", [as_argument, in_a_callback, in_a_loops_helper])
def test_the_cache_keeps_no_data(using):
    alive = weakref.ref(data := jnp.ones(40_000))
    assert Recording(using(data), 1.0)(np.float64(2)) == 80_000
    del data
    jax.clear_caches()
    gc.collect()
    assert alive() is None


def test_the_cache_keeps_no_device_memory():
    def held():
        gc.collect()
        return ppl.ocl.counters().device_bytes

    before = held()
    for adtype in (ppl.AutoReverse(), ppl.AutoForward(chunk_size=1)):
        twins.of_model(twins.poisson(*counts(seed=33)), backend="opencl", adtype=adtype)
    assert held() <= before


def test_the_cache_is_bounded(compilations):
    for size in (*range(cache.MOST_PROGRAMS + 1), 1, 0):
        Recording(jnp.negative, np.ones((size, 0)))(np.ones((size, 0)))
    assert compilations.count("jit(alone)") == cache.MOST_PROGRAMS + 2


class Disk:
    def __init__(self, folder):
        self.folder, self.events = folder, []

    @property
    def entries(self):
        return sorted(self.folder.glob("*-cache"))

    def is_hit(self, size=3):
        """As a new process would compile a program, whose result is checked."""
        cache.clear()
        self.events.clear()
        np.testing.assert_allclose(Recording(ndtr, np.ones(size))(np.ones(size)), stats.norm.cdf(np.ones(size)))
        return "/jax/compilation_cache/cache_hits" in self.events


@pytest.fixture
def on_disk(tmp_path, monkeypatch):
    """With JAX's settings at their defaults, and every warning an error."""
    monkeypatch.setattr(disk, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(disk, "IS_USABLE", True)
    names = ("jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs", "jax_enable_compilation_cache")
    before, found = {name: getattr(jax.config, name) for name in names}, Disk(tmp_path / "programs")
    for name, value in zip(names, (None, 1.0, True), strict=True):
        jax.config.update(name, value)
    compilation_cache.reset_cache()
    jax.monitoring.register_event_listener(lambda event, **_: found.events.append(event))
    yield found
    jax.monitoring.clear_event_listeners()
    for name, value in before.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


strict = pytest.mark.filterwarnings("error")


@strict
def test_the_disk_keeps_ppls_programs_alone_and_in_private(on_disk):
    settings = dict(jax.config.values)
    assert not on_disk.is_hit() and on_disk.is_hit()
    jax.jit(lambda x: x + 5)(1)
    assert len(on_disk.entries) == 1 and jax.config.values == settings
    assert on_disk.folder.stat().st_mode & 0o077 == 0
    on_disk.folder.chmod(0o777)
    assert not on_disk.is_hit()


@strict
@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b[:99] + bytes([b[99] ^ 1]) + b[100:], lambda b: b""])
def test_a_damaged_entry_is_replaced(damage, on_disk):
    on_disk.is_hit()
    on_disk.entries[0].write_bytes(damage(on_disk.entries[0].read_bytes()))
    assert not on_disk.is_hit() and on_disk.is_hit()


@strict
def test_an_entry_under_anothers_name_is_not_run(on_disk):
    on_disk.is_hit(3), on_disk.is_hit(4)
    one, other = on_disk.entries
    one.write_bytes(other.read_bytes())
    assert on_disk.is_hit(3) != on_disk.is_hit(4)


@strict
@pytest.mark.parametrize("errno", [13, 28, 30], ids=os.strerror)
def test_a_disk_that_takes_no_writes_costs_only_time(errno, on_disk, monkeypatch):
    def refuse(*_):
        raise OSError(errno, os.strerror(errno))

    on_disk.is_hit(3)
    monkeypatch.setattr(type(disk._opened().path), "write_bytes", refuse)
    on_disk.is_hit(3), on_disk.is_hit(4)
    assert len(on_disk.entries) == 1


@strict
def test_a_folder_that_is_locked_or_is_a_file_costs_only_time(on_disk, monkeypatch):
    on_disk.folder.touch()
    assert not on_disk.is_hit()
    on_disk.folder.unlink()
    monkeypatch.setattr(disk, "_WAIT_SECONDS", 0.01)
    with disk._opened().lock:
        assert not on_disk.is_hit() and not on_disk.entries


@strict
def test_the_oldest_entries_make_room(on_disk, monkeypatch):
    on_disk.is_hit(3)
    monkeypatch.setattr(disk, "MOST_BYTES", int(2.5 * on_disk.entries[0].stat().st_size))
    on_disk.is_hit(4), on_disk.is_hit(5)
    assert len(on_disk.entries) == 2 and on_disk.is_hit(5) and not on_disk.is_hit(3)
    monkeypatch.setattr(disk, "MOST_BYTES", 10)
    assert not on_disk.is_hit(6) and not on_disk.is_hit(6)


@strict
def test_jaxs_settings_win(on_disk, tmp_path):
    jax.config.update("jax_enable_compilation_cache", False)
    assert not on_disk.is_hit() and not on_disk.folder.exists()
    jax.config.update("jax_enable_compilation_cache", True)
    compilation_cache.reset_cache()
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 100)
    assert not on_disk.is_hit() and not on_disk.entries
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_compilation_cache_dir", str(tmp_path / "own"))
    compilation_cache.reset_cache()
    assert not on_disk.is_hit() and on_disk.is_hit() and not on_disk.entries and any((tmp_path / "own").iterdir())


@pytest.mark.integration
@pytest.mark.skipif(not disk.IS_USABLE, reason="this JAX is too old for the disk cache")
def test_processes_that_share_the_folder_get_the_same_bits(python, tmp_path):
    script = """
        import hashlib, warnings
        import ppl
        from tests.demos import counts
        from tests.tracing import twins

        warnings.simplefilter("error", UserWarning)
        fit = ppl.sample(twins.poisson(*counts()), seed=1, progress=False)
        print(hashlib.sha256(fit.posterior["beta"].values.tobytes()).hexdigest())
    """
    together = [python(script, wait=False, XDG_CACHE_HOME=str(tmp_path)) for _ in range(3)]
    printed = {process.communicate()[0] for process in together}
    assert any((tmp_path / "ppl" / "programs").glob("jit_nuts*"))
    later = python(script, XDG_CACHE_HOME=str(tmp_path))
    assert printed == {later.stdout} and later.stderr == ""
