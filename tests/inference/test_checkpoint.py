import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import ppl
from ppl import distributions as dist
from ppl.inference.sampling.checkpoint import Checkpoint
from tests.demos import assert_moments, assert_same_draws, counts, normal_mean, regression

pytestmark = pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")

FIXTURES = Path(__file__).parents[1] / "fixtures"
MODEL = normal_mean([2.0, 1.0])
OPTIONS = {"draws": 200, "chains": 2, "seed": 1}


@pytest.fixture
def path(tmp_path):
    """Format version 1: chain 0 is past its warm-up, and chain 1 is still in it."""
    return Path(shutil.copy(FIXTURES / "checkpoint-v1.sqlite", tmp_path / "run"))


def execute(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement).fetchall()


def test_version_1_resumes_with_its_draws_whole(path):
    fit, saved = ppl.sample(MODEL, **OPTIONS, checkpoint=path), np.loadtxt(FIXTURES / "checkpoint-v1-draws.txt")
    np.testing.assert_array_equal(fit.posterior["m"].values[0, : len(saved)], saved)
    assert_moments(fit, "m", 1, 3**-0.5)
    assert_same_draws(fit, ppl.sample(MODEL, **OPTIONS | {"seed": None}, checkpoint=path))


@pytest.mark.parametrize("saves", [1, 3, 8, 40])
def test_a_resumed_run_gives_the_draws_of_an_unbroken_one(saves, tmp_path, monkeypatch):
    unbroken, save, count = ppl.sample(MODEL, **OPTIONS), Checkpoint.save, iter(range(10**6))

    def save_a_few(*arguments):
        if next(count) >= saves:
            raise OSError("power cut")
        save(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", save_a_few)
        patch.setattr("ppl.inference.sampling.chain._TURN_SECONDS", 1e-4)
        with pytest.raises(OSError, match="power cut"):
            ppl.sample(MODEL, **OPTIONS, checkpoint=tmp_path / "run")
    assert_same_draws(ppl.sample(MODEL, **OPTIONS, checkpoint=tmp_path / "run"), unbroken)


def test_one_failed_save_leaves_a_checkpoint_that_resumes(tmp_path, monkeypatch):
    options, write, count = OPTIONS | {"chains": 1}, Checkpoint._write, iter(range(10**6))

    def full_once(self, *arguments):
        if next(count) == 2:
            time.sleep(0.3)  # the chain's next turn comes in meanwhile
            raise OSError("disk full")
        write(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk full"):
        patch.setattr(Checkpoint, "_write", full_once)
        patch.setattr("ppl.inference.sampling.chain._TURN_SECONDS", 1e-4)
        ppl.sample(MODEL, **options, checkpoint=tmp_path / "run")
    assert_same_draws(ppl.sample(MODEL, **options, checkpoint=tmp_path / "run"), ppl.sample(MODEL, **options))


def test_a_deleted_checkpoint_is_mentioned_and_the_run_goes_on(path, monkeypatch):
    write = Checkpoint._write
    monkeypatch.setattr(Checkpoint, "_write", lambda *arguments: (write(*arguments), path.unlink()))
    with pytest.warns(UserWarning, match="moved or deleted"):
        assert ppl.sample(MODEL, **OPTIONS, checkpoint=path).posterior.sizes["draw"] == 200


@pytest.mark.parametrize("place", [True, "folder/", "missing/run"])
def test_a_senseless_path_is_refused(place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ppl.PPLError, match="checkpoint must"):
        ppl.sample(MODEL, checkpoint=place)


def test_a_change_that_touches_only_a_tail_is_refused(tmp_path):
    def capped(closed_over):
        @ppl.model
        def model(top):
            ppl.factor("cap", jnp.where(ppl.assume("m", dist.Normal(0, 1)) < min(top, closed_over), 0, -jnp.inf))

        return model

    ppl.sample(capped(9)(9), **OPTIONS, checkpoint=tmp_path / "run")
    for model in (capped(9)(8), capped(1.5)(9)):
        with pytest.raises(ppl.CheckpointError, match="other data"):
            ppl.sample(model, **OPTIONS, checkpoint=tmp_path / "run")


@pytest.mark.integration
def test_kill_9_at_random_moments(python, tmp_path):
    code = """
        import sys, time
        import ppl
        from ppl.inference.sampling import chain, checkpoint
        from tests.demos import counts, regression
        chain._TURN_SECONDS, save = 0.002, checkpoint.Checkpoint.save
        def announcing(self, number, state, segments):
            save(self, number, state, segments)
            segments and print("saved", flush=True)
        checkpoint.Checkpoint.save = announcing
        ppl.sample(regression(*counts()), backend="opencl", draws=3000, chains=2, seed=1, checkpoint="run")
    """
    for delay in np.random.default_rng(0).uniform(0, 0.06, 6):
        with python(code, wait=False) as process:
            assert process.stdout.readline() == "saved\n"
            time.sleep(delay)
            process.kill()
    model, options = regression(*counts()), {"backend": "opencl", "draws": 3000, "chains": 2, "seed": 1}
    assert_same_draws(ppl.sample(model, **options, checkpoint=tmp_path / "run"), ppl.sample(model, **options))


@ppl.model
def other_prior(y):
    ppl.observe("y", dist.Normal(ppl.assume("m", dist.Normal(0, 1.001)), 1), y)


@pytest.mark.parametrize(
    ("model", "changes", "reason"),
    [
        (MODEL, {"seed": 2}, "seed was 1 and is now 2"),
        (MODEL, {"chains": 3}, "chains was 2"),
        (MODEL, {"adtype": ppl.AutoForward()}, "adtype"),
        (MODEL, {"init": {"m": 0}}, "init differs"),
        (normal_mean([1.0, 2.0]), {}, "other data"),
        (MODEL.prefix("a"), {}, "another model"),
        (other_prior([2.0, 1.0]), {}, "another model"),
    ],
)
def test_another_run_is_refused(model, changes, reason, path):
    before = path.read_bytes()
    with pytest.raises(ppl.CheckpointError, match=reason):
        ppl.sample(model, **OPTIONS | changes, checkpoint=path)
    assert path.read_bytes() == before


DAMAGE = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-5000]),
    "another file": lambda path: path.write_text("my thesis"),
    "one byte": lambda path: path.write_text("x"),
    "flipped": lambda path: path.write_bytes(path.read_bytes().replace(b"positions", b"Positions")),
    "lost draws": lambda path: execute(path, "DELETE FROM records WHERE kind = 'draws' AND start = 10"),
    "lost state": lambda path: execute(path, "DELETE FROM records WHERE kind = 'state'"),
    "newer": lambda path: execute(path, "PRAGMA user_version = 3"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_refused_and_left_alone(damage, path):
    DAMAGE[damage](path)
    before = path.read_bytes()
    with pytest.raises(ppl.CheckpointError, match="version 3" if damage == "newer" else "damaged"):
        ppl.sample(MODEL, **OPTIONS, checkpoint=path)
    assert path.read_bytes() == before


def test_two_runs_cannot_share_a_file(path):
    with closing(Checkpoint(path)) as first:
        first.run()
        with pytest.raises(ppl.CheckpointError, match="in use"):
            ppl.sample(MODEL, **OPTIONS, checkpoint=path)


def test_a_save_appends_and_never_rewrites_draws(path):
    query = "SELECT rowid, chain, start, sha256 FROM records WHERE kind = 'draws'"
    before = set(execute(path, query))
    ppl.sample(MODEL, **OPTIONS, checkpoint=path)
    assert before < set(execute(path, query))
