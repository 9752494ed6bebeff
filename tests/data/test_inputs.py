import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import ppl
from ppl import distributions as dist
from tests.demos import ordinal, regression

X = np.array([[1.0, 0], [2, 1], [-1, 1], [0, 0]])
Y = np.array([1, 0, 1, 1])
AT = {"alpha": 0.1, "beta": [0.2, -0.3]}
FRAME = pd.DataFrame(X, columns=["a", "b"])
SHUFFLED = [30, 10, 40, 20]

FORMS = {
    "pandas": (FRAME, pd.Series(Y)),
    "shuffled index": (FRAME.set_axis(SHUFFLED), pd.Series(Y, SHUFFLED)),
    "nullable": (FRAME.astype({"a": "Float64", "b": "boolean"}), pd.Series(Y, dtype="Int64")),
    "arrow": (FRAME.convert_dtypes(dtype_backend="pyarrow"), pd.Series(Y, dtype="int64[pyarrow]")),
    "boolean": (FRAME.astype({"b": bool}), pd.Series(Y == 1)),
    "objects": (FRAME.astype(object), Y.astype(object)),
    "polars": (pl.DataFrame({"a": X[:, 0], "b": X[:, 1] == 1}), pl.Series(Y)),
    "lists": (X.tolist(), Y.tolist()),
    "tuples": (X, tuple(Y)),
    "jax": (jnp.asarray(X), jnp.asarray(Y)),
    "float32": (X.astype(np.float32), Y.astype(np.float32)),
    "small integers": (X.astype(np.int8), Y.astype(np.uint8)),
    "fortran": (np.asfortranarray(X), Y.astype(float)),
    "strided": (X.repeat(2, axis=1)[:, ::2], Y.repeat(3)[::3]),
}


@pytest.mark.parametrize("backend", ["jax", "opencl"])
@pytest.mark.parametrize("form", FORMS)
def test_ordinary_data_give_the_same_result(form, backend):
    x, y = FORMS[form]
    expected = stats.poisson.logpmf(Y, np.exp(0.1 + X @ AT["beta"])).sum()
    assert ppl.log_likelihood(regression(x, y, backend=backend), AT) == pytest.approx(expected, rel=1e-14)
    assert dist.PoissonLogGLM(x, **AT, backend=backend).total_log_prob(y) == pytest.approx(expected, rel=1e-14)


def test_an_ordered_categorical_is_an_ordinal_outcome():
    at, levels = {"beta": AT["beta"], "cuts": [0.0, 1.0]}, ["low", "mid", "high"]
    labels, expected = ["high", "low", "mid", "low"], ppl.log_likelihood(ordinal(X, [2, 0, 1, 0]), at)
    assert ppl.log_likelihood(ordinal(X, pd.Categorical(labels, levels, ordered=True)), at) == expected
    assert ppl.log_likelihood(ordinal(X, pl.Series(labels, dtype=pl.Enum(levels))), at) == expected
    with pytest.raises(ppl.DataError, match="no order"):
        ppl.log_likelihood(ordinal(X, pd.Categorical(labels)), at)


def test_a_frame_keeps_its_meaning_inside_a_model():
    frame = FRAME.assign(g=pd.Categorical(list("vuvu")), n=[1, 0, 0, 1], note=list("wxyz"), y=Y).set_axis(SHUFFLED)

    @ppl.model
    def model(data):
        x, effects = data[["a", "b"]], ppl.assume("e", dist.Normal(0, 1), shape=data["g"].nunique())
        mean = ((x - x.mean()) / x.std()) @ effects + effects[data.g] + effects[data["n"]] * (data["note"] == "x")
        ppl.observe("y", dist.Normal(mean + (data["g"] == "u") + data.iloc[0, 0], 1), data["y"])

    e = np.array([0.3, -0.2])
    mean = stats.zscore(X, ddof=1) @ e + e[[1, 0, 1, 0]] + [0, e[0], 0, 0] + [0, 1, 0, 1] + 1
    density = ppl.LogDensity(model(frame))
    assert density.logdensity(e) == pytest.approx(stats.norm.logpdf(Y, mean).sum() + stats.norm.logpdf(e).sum())


MISTAKES = {
    "column y": (regression(X, Y[:, None]), r"\(4, 1\).*\(4,\)"),
    "lengths": (regression(X, Y[:3]), r"\(3,\).*4 rows"),
    "one y": (regression(X, Y[:1]), r"\(1,\).*4 rows"),
    "indexes": (regression(FRAME, pd.Series(Y, SHUFFLED)), "do not line up"),
    "classes from 1": (ordinal(X, [1, 2, 3, 1]), "3 at row 2.*from 0 to 2.*subtract 1"),
    "negative": (regression(X, [1, 2, -3, 0]), "-3 at row 2"),
    "fractional": (regression(X, [1, 2.5, 3, 0]), "2.5 at row 1"),
    "NaN in y": (regression(X, [1, None, 3, 0]), "NaN.*row 1"),
    "NA in y": (
        regression(X, pd.Series([1, 2, pd.NA, 0], dtype="Int64", name="visits")),
        "NaN.*row 2 of column 'visits'",
    ),
    "masked y": (regression(X, np.ma.masked_equal(Y, 0)), "NaN.*row 1"),
    "null in polars": (regression(pl.DataFrame({"a": [1, None, 2, 3]}), Y), "NaN.*row 1, column 'a'"),
    "NaN in x": (regression(FRAME.replace(2, np.nan).set_axis(SHUFFLED), Y), r"row 1 \(index 10\), column 'a'"),
    "infinity in x": (regression(np.where(X == 2, np.inf, X), Y), "x is inf.*row 1, column 0"),
    "text": (regression(FRAME.assign(b=list("uvuv")), Y), "column 'b'.*get_dummies"),
    "categorical x": (regression(FRAME.assign(b=pd.Categorical(list("uvwv"))), Y), "column 'b'.*get_dummies"),
    "dates": (regression(FRAME.assign(b=pd.Timestamp("2020")), Y), "column 'b'.*not numeric"),
    "categorical successes": (
        ppl.model(lambda y: ppl.observe("y", dist.Binomial(5, ppl.assume("p", dist.Beta(1, 1))), y))(
            pd.Categorical([3, 4])
        ),
        "codes are not its values",
    ),
    "categorical count": (regression(X, pd.Categorical([5, 7, 5, 9])), "codes are not its values"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistakes_are_named_before_the_model_is_compiled(mistake, compilations):
    model, message = MISTAKES[mistake]
    with pytest.raises(ppl.DataError, match=f"Site 'y'.*{message}"):
        ppl.sample(model)
    assert "jit(apply)" not in compilations
