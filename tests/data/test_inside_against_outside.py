"""An expression in data alone gives inside a model what it gives outside, or is refused with a DataError."""

import copy
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, linalg, special, stats

import ppl
from ppl import distributions as dist

LIBRARIES = {
    "jax": jax,
    "jnp": jnp,
    "copy": copy,
    "integrate": integrate,
    "linalg": linalg,
    "special": special,
    "stats": stats,
}
LONG = 1_500_000_000_000_000_000
D = pd.DataFrame(
    {
        "a": [1.5, -2, 30, 4, 0.25, 7],
        "b": [100, 300, 900, 200, 200, 50],
        "m": [1.0, np.nan, 3, 2, np.nan, 5],
        "on": [True, False, True, True, False, False],
        "dose": pd.Categorical([10, 30, 20, 10, 30, 30], ordered=True),
        "g": pd.Categorical(list("vuwvuv")),
        "trend": pd.Categorical([1, -1, 0, 0, 1, -1], ordered=True),
        "s": ["p", "qq", "p", "qq", "r", "p"],
        "t": pd.to_datetime(["2020-01-05", "2020-03-01", "2020-01-01", "2021-07-04", "2020-02-29", "2020-12-31"]),
        "ident": LONG + np.array([0, 1, 2, 1, 0, 3]),
        "count": pd.array([1, None, 3, 0, 2, 2], "Int64"),
        "big": pd.array([LONG, None, LONG + 1, LONG, LONG + 2, LONG + 1], "Int64"),
        "sure": pd.array([True, None, False, True, True, False], "boolean"),
        "small": np.array([1, 2, 3, 4, 5, 6], np.int8),
    },
    index=[7, 5, 9, 8, 1, 0],
)
DATA = {
    "d": D,
    "x": D[["a", "b"]].astype(float),
    "mixed": D[["a", "b", "on"]],
    "flags": pd.DataFrame({"u": D.on, "v": D.b > 150}),
    "dummies": pd.get_dummies(D[["a", "g"]]),
    "holes": D[["a", "m"]],
    "w": np.array([0.5, -2.0]),
    "v": np.arange(6.0),
    "rates": pd.Series({"w": 3.0, "u": 1.0, "v": 2.0}),
    "plain": pd.Categorical([10, 30, 20, 10, 30, 30]),
    "keep": D.on[::-1],
    "r": D.a.reset_index(drop=True),
    "picks": pd.Series([5, 0, 0, 1, 2, 3], D.index),
    **{name: D[name] for name in ("a", "b", "m", "on", "dose", "g", "s", "t", "ident", "trend")},
}


def each(subjects, forms):
    return [form.strip().replace("_X", subject) for subject in subjects.split() for form in forms.split(";")]


SAME = [
    *each(
        "a b m x mixed.astype(float) holes",
        """_X.mean(); _X.std(); _X.sum(); _X.median(); _X.cumsum(); _X.rank(); _X.quantile(0.3); _X.diff(); _X.shift(1);
        (_X - _X.mean()) / _X.std(); np.clip(_X, 0, 25).mean(); np.cumsum(_X); np.std(_X); np.mean(_X);
        np.log1p(abs(_X)).std(); -_X % 3; 2 ** (_X // 100); _X.rolling(2).mean(); _X.fillna(0).to_numpy().std();
        np.round(_X, 1).var(); round(_X); np.maximum(_X, 2).min(); np.nanmean(_X); np.where(_X.isna(), 0, _X);
        np.diff(_X, axis=0); np.percentile(_X, 40); np.concatenate([_X, _X]); _X.iloc[1:4]; _X.loc[[9, 7]]; _X[on];
        stats.zscore(_X); special.expit(_X); _X.describe(); np.isnan(_X).sum(); _X.T.shape; _X.sort_index()""",
    ),
    *each(
        "mixed dummies",
        """_X.mean(); _X @ v[: _X.shape[1]]; v @ _X; _X.T @ a; _X.iloc[1:3, 0]; _X[on]; _X.a; _X.dtypes.astype(str)""",
    ),
    *each(
        "dose g plain",
        """np.where(on, _X, 0); np.unique(_X); np.isin(_X, [10, "u"]); _X.tolist(); _X.isin([30, "v"]); _X.isna();
        _X.astype(str).tolist(); _X.to_numpy(); np.sort(_X); np.column_stack([b, _X]);
        len(_X); list(pd.get_dummies(_X).columns); pd.get_dummies(_X).to_numpy(); pd.Series(_X).tolist();
        pd.factorize(_X)[0]; pd.Categorical(_X).categories; _X[np.array(on)].tolist(); np.repeat(_X, 2);
        pd.unique(_X); D.assign(z=_X).z""",
    ),
    *each(
        "ident d.ident d[['a','ident']].ident d.big.dropna()",
        """_X.astype("category").cat.codes; _X.nunique(); _X - _X.min(); _X == LONG + 1; _X % 2; np.unique(_X);
        _X.value_counts()""",
    ),
    *each(
        "t d.t",
        """(_X - _X.min()).dt.days; _X.dt.month; _X > "2020-02-01"; _X.diff().dt.total_seconds(); _X.rank();
        (_X - pd.Timestamp("2020")) / pd.Timedelta(days=7); _X.dt.to_period("M").astype(str); np.argsort(_X);
        (_X + pd.Timedelta(hours=30)).dt.day; _X.dt.tz_localize("UTC").dt.hour; _X.to_numpy().astype("M8[D]");
        np.asarray(_X); _X.between("2020-01-02", "2020-06-01"); _X.max().year;
        (_X - _X.iloc[0]) / np.timedelta64(1, "D")""",
    ),
    *each(
        "s d.s",
        """_X == "p"; _X.str.len(); _X.str.upper() + "!"; _X.map({"p": 1.0, "qq": 2.0}); _X.isin(["r"]); np.unique(_X);
        _X.astype("category").cat.codes; np.where(_X != "p", a, b); pd.factorize(_X)[0]; sorted(set(_X));
        pd.get_dummies(_X).to_numpy(); _X.factorize()[0]; _X.str[0]""",
    ),
    *each(
        "-",
        """(x @ w).std(); (mixed @ [1, 2, 3]).std(); x.T @ x; x.T @ a; v @ x; a @ b; x.dot(w).var(); np.dot(x, w);
        x * w; w * x; x - x.mean(); x.mul(a, axis=0); x.sum(axis=1); x.max(axis=1) - a; np.linalg.norm(x, axis=0);
        np.linalg.lstsq(x, a)[0]; linalg.qr(x, mode="economic")[1]; np.corrcoef(a, b); x.corr(); np.outer(a, w);
        x[x > 3]; x.values; x.columns; list(x); "a" in x; x.b; x[["b", "a"]]; x.shape; x.size; x.assign(c=a * b);
        ~flags; flags & True; flags.sum(); flags.any(axis=1); 1 - flags; flags.astype(int) * 2; ~on; on & (a > 1);
        on ^ flags.v; on.mean(); np.logical_or(on, flags.v); mixed.dtypes.astype(str); mixed.b // 7; mixed.mean();
        a + b; v - a; a - v; v * a > 3; divmod(b, 7); np.add.reduce(b); np.add.accumulate(b); np.modf(a);
        a.where(on, 0);
        a.clip(lower=b / 100); a.idxmax(); a.argmax(); a.sort_values(); np.sort(a); np.argsort(a); a.nlargest(2);
        np.digitize(a, [0, 5]); np.histogram(a, 3); np.average(a, weights=b); np.polyfit(a, b, 1); np.stack([a, b]);
        np.column_stack([np.ones(6), x]); np.hstack([x, x]); np.interp(a, [0, 9], [1, 2]); np.full_like(a, 2);
        stats.rankdata(b); stats.norm.logpdf(a, 1, 2); special.gammaln(b); stats.skew(x); special.softmax(x, axis=1);
        sum(a); max(b); [2 * e for e in b]; dict(a.items()); a.name; a.index; a.apply(np.exp); a.ewm(span=2).mean();
        a.expanding().max(); m.interpolate(); m.dropna(); m.ffill(); holes.dropna(); holes.sum(axis=1); m.count();
        d["count"].fillna(0) + 1; d["count"].sum(); d.sure.fillna(False) & on; ~d.sure; d.big.isna(); d.small * 2;
        d.groupby("s").a.transform("mean"); d.groupby("g")["b"].sum(); a.groupby(g).mean(); d.groupby("dose").size();
        d.groupby(["s", "on"]).a.max(); [len(part) for _, part in d.groupby("s")]; d.groupby("s").ngroup();
        d.drop(columns="t").iloc[:2, :3]; d.select_dtypes("category"); d.query("a > 1").b; d.eval("a * b");
        d[d.g == "v"].a;
        d.sort_values("t").a; d.loc[on, ["a", "g"]]; d.loc[7, "dose"]; d.at[9, "s"]; d.isna().sum(); d.nunique();
        d.pivot_table("a", "s", "on"); d.set_index("t").a.resample("YE").sum(); d.set_index("s").a["r"];
        d.merge(d[["ident", "b"]], on="ident").b_y; d[["b", "dose"]].to_numpy(); np.asarray(d[["b", "dose"]]);
        d[["b", "dose"]].astype(float) @ w; d.apply(lambda row: row.a + len(row.s), axis=1); d.duplicated("ident");
        dose > 10; dose == 30; 20 <= dose; dose.max(); dose.astype(float) * a; g != "u"; g.cat.categories; g.cat.codes;
        g.map({"u": 1.0, "v": 2.0, "w": 4.0}).astype(float); g.value_counts(); g.unique(); g.iloc[0]; g.str.upper();
        trend < 0; trend >= 0; trend.astype(int); np.equal(g, "v"); plain.codes; plain.categories; plain == 10;
        r[0]; r[picks]; r[[2, 0]].std(); a[1:4]; x[::-1]; a[list(on)]; flags * 2; flags - flags.mean(); flags @ w;
        mixed.T @ a; x - x.iloc[0]; x @ x.mean()[::-1]; D.assign(z=a).z; copy.deepcopy(a).std(); rates.u;
        stats.sem(x); stats.trim_mean(x, 0.2); integrate.cumulative_trapezoid(a); np.ma.masked_invalid(m).std();
        rates[g]; rates[g.astype(str)]; rates["u"]; rates[["u", "v"]];
        g.map(rates).astype(float); "u" in rates;
        a + D.a; D.a * b; D[["a", "b"]] - x; np.asarray(pd.cut(a, 2, labels=False)); jnp.asarray(x).std();
        jnp.where(np.array(on), jnp.asarray(a), 0); pd.isna(m); pd.to_numeric(b).sum(); pd.Series(m).std();
        pd.DataFrame({"a": a, "m": m}).var(); pd.DataFrame(x).std().to_numpy(); pd.Series(a).median(); pd.unique(b);
        np.asarray(pd.qcut(b, 2, labels=False)); pd.Categorical(b).codes; pd.Series(b).rank().to_numpy();
        pd.Series(a).diff().to_numpy(); pd.Series(m).skew(); pd.Index(b).max(); pd.crosstab(s, on).to_numpy();
        np.asarray(pd.to_datetime(t)); pd.get_dummies(b).to_numpy(); pd.Series(m).cumsum().to_numpy();
        pd.Series(m).mean(skipna=False); pd.Series(t).dt.day.to_numpy(); pd.Series(s).str.len().to_numpy();
        pd.factorize(b)[0]; pd.unique(s); pd.cut(a, [-5, 1, 50]).tolist(); np.asarray(pd.notna(s));
        D.a.groupby(s).sum(); pd.DataFrame({"a": a, "g": g}).groupby("g").a.mean()""",
    ),
]

REFUSED = {
    "m > 2": "fillna",
    "holes == 1": "fillna",
    "m.gt(2)": "fillna",
    "a[keep]": "do not line up",
    "d['a'][keep]": "do not line up",
    "on & keep": "do not line up",
    "a[1:] - a[:-1]": "to_numpy",
    "x * a": "axis=0",
    "a - a[:3]": "do not pair up",
    "a.__isub__(1)": "read-only",
    "(a * 2).__iadd__(1)": r"x = x \+ y",
    "(a * 2).__setitem__(on, 0)": "where",
    "jnp.ones(()) * dose": "astype",
    "dose * jnp.ones(())": "astype",
    "x.set_index('a')[1:3]": "labels or positions",
    "r[:3][r > 0]": "labels or positions",
    "x - x[['b', 'a']]": "another order",
    "x.set_axis([0, 1], axis=1)[0]": "x.loc",
    "x.set_axis([0, 1], axis=1)[[1, 0]]": "x.loc",
    "dose * 2": "astype",
    "np.log(dose)": "astype",
    "dose.mean()": "astype",
    "d[['b', 'dose']] @ w": "get_dummies",
    "jnp.asarray(d[['b', 'dose']])": "get_dummies",
    "list(g)": "tolist",
    "100 in b": "s.index",
    "d['aa']": "Did you mean 'a'",
    "d.doze": "Did you mean 'dose'",
    "d.fillna({'m': 0}, inplace=True)": "assign",
    "d.insert(0, 'one', 1)": "assign",
    "d.pop('a')": "assign",
    "x.__setitem__('c', 1)": "assign",
    "x.loc.__setitem__(7, 1)": "assign",
    "pd.concat([d, d])": "to_pandas",
    "pd.get_dummies(d)": "to_pandas",
    "pd.merge(d, d, on='s')": "to_pandas",
    "v.sel(row=1)": "NumPy array",
}

POSITIONS, CODES = "labels or positions.*iloc", "cat.codes"
AS_AN_ARRAY = {  # what NumPy would do and pandas does not: the advice, a spelling that follows it, and NumPy's own
    "a[0]": (POSITIONS, "a.iloc[0]", "a.to_numpy()[0]"),
    "r[-1]": (POSITIONS, "r.iloc[-1]", "r.to_numpy()[-1]"),
    "a[picks]": (POSITIONS, "np.asarray(a)[picks]", "a.to_numpy()[picks]"),
    "x[2]": (POSITIONS, "np.asarray(x)[2]", "x.to_numpy()[2]"),
    "x[1:3, 1]": (POSITIONS, "x.iloc[1:3, 1]", "x.to_numpy()[1:3, 1]"),
    "a[:, None] * x": (POSITIONS, "np.asarray(a)[:, None] * x", "a.to_numpy()[:, None] * x.to_numpy()"),
    "jax.vmap(lambda i: a[i])(picks)": (
        "jnp.asarray",
        "jax.vmap(lambda i: jnp.asarray(a)[i])(picks)",
        "a.iloc[picks].values",
    ),
    "x.sum(axis=1, keepdims=True)": ("np.asarray", "np.asarray(x).sum(1, keepdims=True)", "x.values.sum(1)[:, None]"),
    "x.reshape(-1)": ("np.asarray", "np.asarray(x).reshape(-1)", "x.to_numpy().ravel()"),
    "a.at[0].set(9)": ("jnp.asarray", "jnp.asarray(a).at[0].set(9)", "np.r_[9, a.iloc[1:]]"),
    "r[g]": (CODES, "r.iloc[g.cat.codes]", "r.to_numpy()[g.cat.codes]"),
    "v[plain[1]]": (CODES, "v[plain.cat.codes[1]]", "v[2]"),
    "np.bincount(dose, a)": (CODES, "np.bincount(dose.cat.codes, a)", "a.groupby(dose).sum().to_numpy()"),
    "v[np.tile(trend, 2)]": (CODES, "v[np.tile(trend.cat.codes, 2)]", "v[[2, 0, 1, 1, 2, 0] * 2]"),
    "v[np.concatenate([g, g])]": (CODES, "v[np.concatenate([g.cat.codes] * 2)]", "v[[1, 0, 2, 1, 0, 1] * 2]"),
    "x - x[:1]": ("np.asarray", "x - np.asarray(x[:1])", "x - x.iloc[0]"),
    "x - pd.Series([1, 2])": ("np.asarray", "x - np.asarray(pd.Series([1, 2]))", "x - [1, 2]"),
    "x - x.mean()[::-1]": ("frame.columns", "x - x.mean()[::-1][x.columns]", "x - x.mean()"),
    "x[['a']] / x[['b']]": ("np.asarray", "x[['a']] / np.asarray(x[['b']])", "(a / b).to_frame('a')"),
    "a[1:] @ a[:-1]": ("np.asarray", "a[1:] @ np.asarray(a[:-1])", "a.to_numpy()[1:] @ a.to_numpy()[:-1]"),
    "-mixed": ("astype", "-mixed.astype(float)", "-mixed.to_numpy(float)"),
    "np.exp(flags)": ("astype", "np.exp(flags.astype(float))", "np.exp(flags.to_numpy(float))"),
    "flags.T @ flags": ("astype", "flags.T.astype(float) @ flags", "[[3, 2], [2, 4]]"),
}

PROMISED = {  # the exceptions in docs/models.md, each beside its spelling outside a model
    "v[g]": "v[g.cat.codes]",
    "np.take(v, dose)": "v[dose.cat.codes]",
    "np.eye(3)[g]": "pd.get_dummies(g).to_numpy()",
    "np.asarray(dose)": "dose.cat.codes.to_numpy()",
    "np.asarray(trend) - 1": "trend.cat.codes.to_numpy() - 1",
    "jax.ops.segment_sum(a, g, 3)": "a.groupby(g).sum().to_numpy()",
    "jax.nn.one_hot(trend, 3)": "pd.get_dummies(trend).to_numpy()",
    "dist.GaussianRandomWalk(1.0, 6).log_prob(a)": "stats.norm.logpdf(np.diff(a, prepend=0)).sum()",
    "jnp.log(b)": "np.log(b.to_numpy())",
    **{
        f"jnp.{call.replace('_X', g)}": f"jnp.{call.replace('_X', f'{g}.cat.codes.to_numpy(int)')}"
        for call in (
            "bincount(_X, length=3)",
            "tile(_X, 2)",
            "broadcast_to(_X, (2, 6))",
            "unique(_X)",
            "astype(_X, float)",
        )
        for g in ("g", "dose", "trend")
    },
    **{
        form.replace("_X", frame): form.replace("_X", f"{frame}.to_numpy(float)")
        for form in each(
            "_X",
            """np.asarray(_X)[:, 0]; jnp.ones(6) @ _X; _X @ jnp.ones(_X.shape[1]); jnp.mean(_X, 0); jnp.zeros_like(_X);
            jax.lax.dot(v, _X); jax.lax.dynamic_slice_in_dim(_X, 1, 2); jax.vmap(jnp.sum)(_X); linalg.svdvals(_X);
            dist.Normal(0, 1).log_prob(_X)""",
        )
        for frame in ("mixed", "dummies")
    },
    "d.small * 100": "d.small.astype(int) * 100",
    **{f"jnp.arange(3.0)[{g}]": f"{g}.cat.codes.to_numpy()" for g in ("g", "dose", "trend")},
    "jnp.ones((3, 3)).cumsum(1)[g, trend]": "trend.cat.codes.to_numpy() + 1",
}


def outside(expression):
    return eval(f"({expression})", globals() | LIBRARIES | DATA)


def inside(expression):
    """While the model is traced, as in every fit."""
    found = []

    @ppl.model
    def model(data):
        ppl.assume("unused", dist.Flat())
        found.append(eval(f"({expression})", globals() | LIBRARIES | data))

    ppl.LogDensity(model({name: value for name, value in DATA.items() if name in expression}))
    return found[0]


def assert_same(found, expected):
    if isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, pd.Series | pd.DataFrame):
        found = found.to_pandas() if hasattr(found, "to_pandas") else type(expected)(found, *expected.axes)
        assert [list(axis) for axis in found.axes] == [list(axis) for axis in expected.axes]
        assert_same(found.to_numpy(object), expected.to_numpy(object))
    else:
        found = found.to_pandas() if hasattr(found, "to_pandas") else found
        found, expected = np.asarray(found, object), np.asarray(expected, object)
        assert found.shape == expected.shape
        for one, other in zip(found.flat, expected.flat, strict=True):
            near = isinstance(other, float) and abs(other) < 1e15 and one == pytest.approx(other, rel=1e-12)
            assert pd.isna(one) if pd.isna(other) else near or one == other, (found, expected)


@pytest.mark.parametrize("expression", SAME)
def test_the_same_inside_and_outside(expression):
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # NaN in, NaN out
        assert_same(inside(expression), outside(expression))


@pytest.mark.parametrize("expression", REFUSED)
def test_refused_with_what_to_write(expression):
    with pytest.raises(ppl.DataError, match=REFUSED[expression]):
        inside(expression)


@pytest.mark.parametrize("expression", AS_AN_ARRAY)
def test_an_arrays_spelling_is_refused_and_the_advice_gives_its_answer(expression):
    advice, followed, expected = AS_AN_ARRAY[expression]
    with pytest.raises(ppl.DataError, match=advice):
        inside(expression)
    assert_same(inside(followed), outside(expected))


STEPS = """_X[0]; _X[-1]; _X[1:]; _X[:1]; _X[::-1]; _X[[1, 0]]; _X[picks]; _X[on]; _X[:, 0]; _X[None]; _X['a']; _X.T;
    -_X; _X.mean(); _X.iloc[0]; _X.std(); _X.reset_index(drop=True); _X.sort_index(); _X.cumsum(); _X.ravel();
    np.exp(_X / 99); _X + a; r - _X; _X * x; _X + flags; _X / rates; _X @ w; a @ _X; _X.T @ flags; _X > 2;
    np.tile(_X, 2); _X.sum(axis=1)"""


def test_any_chain_of_steps_gives_what_pandas_gives_or_is_refused():
    generator, steps, answered = np.random.default_rng(0), each("_X", STEPS), 0
    held = ppl.model(lambda data: data)(DATA)()
    for _ in range(400):
        expression = generator.choice(["a", "r", "x", "flags", "rates"])
        for step in generator.choice(steps, generator.integers(1, 4)):
            expression = step.replace("_X", f"({expression})")
        with warnings.catch_warnings(action="ignore"):
            try:
                found = eval(expression, {"np": np} | held)
            except ppl.DataError:
                continue
            except Exception as error:  # past the tables, as in one entry's [0]
                with pytest.raises(type(error)):
                    outside(expression)
            else:
                assert_same(found, outside(expression))
                answered += 1
    assert answered > 100


@pytest.mark.parametrize("expression", PROMISED)
def test_the_promised_exceptions(expression):
    assert_same(inside(expression), outside(PROMISED[expression]))
