"""What stands inside a call: it works row by row, or it is refused before anything is computed."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import ppl
from ppl.formulas import vocabulary
from ppl.formulas.columns import DataSource
from ppl.formulas.encoding import Encoder
from ppl.formulas.syntax import FormulaReader


@pytest.fixture
def frame(frame):
    times = pd.date_range("2020", periods=len(frame), freq="101h")
    return frame.assign(t=times, start=times[0], zoned=times.tz_localize("UTC"), word=frame.f + "-" + frame.h)


def matrix_maker(code, frame):
    reader = FormulaReader(source := DataSource(frame))
    encoder = Encoder(reader.side(f"0 + {code}", []).fixed, reader.aliases, source)
    return lambda data: scipy.sparse.csr_array(encoder.pieces(DataSource(data))[0].rows()).toarray()


@pytest.mark.parametrize(
    "code, expected",
    [
        ("np.where(x > 0, log(x), -1)", lambda d: np.log(d.x.where(d.x > 0, np.exp(-1)))),
        ("I(1 * g.isin([1, 2]))", lambda d: (d.g == 1) | (d.g == 2)),
        ("I(t.dt.year ** 5)", lambda d: [time.year**5 for time in d.t]),
        ("I(10 ** t.dt.month)", lambda d: [10**time.month for time in d.t]),
        ("I(10 - t.dt.isocalendar().week)", lambda d: [10 - time.isocalendar()[1] for time in d.t]),
        ("I(2 ** -1 * np.pi * x)", lambda d: np.pi * d.x / 2),
        ("I(center(x) * center(x))", lambda d: (d.x - d.x.mean()) ** 2),
        ("I(1 * (word.str[-1] == 'q'))", lambda d: d.h == "q"),
        ("np.select([x > 1, x < 0], [1, z], 0)", lambda d: (d.x > 1) + (d.x < 0) * d.z),
        ("poly(x, 2, raw=True)[:, 1]", lambda d: d.x**2),
    ],
)
def test_values(frame, code, expected):
    np.testing.assert_allclose(matrix_maker(code, frame)(frame)[:, 0], np.asarray(expected(frame), float))


CALLS = """
    np.round(x, 1); np.around(x); np.clip(x, 0, z); np.where(flag, x, z); np.select([flag], [x], z);
    np.isclose(g, 1); np.isin(g, [1, 2]); np.digitize(x, [0, 1]); np.interp(x, [0, 1], [2, 5]);
    np.polyval([1, 2], x); log(z, z + 1); np.sinc(x); np.i0(x); np.nan_to_num(log(x)); offset(x); abs(x); sqrt(z);
    exp(x); exp2(x); exp10(x); log2(z); log10(z); log1p(z); sin(x); cos(x); center(x); scale(x); standardize(x);
    poly(x, 3); bs(x, df=5); s(x); te(x, x**2);
    cc(x, df=4); cr(x, df=4, constraints='center'); cs(x, df=4); C(g);
    (t - np.datetime64('2020-01-01')) / np.timedelta64(1, 'D'); x.abs(); x.isna(); x.notna(); x.isnull();
    x.notnull(); x.to_numpy(); x.values; x.eq(z); x.ne(z); x.lt(z); x.le(z); x.gt(z); x.ge(z); x.add(z); x.sub(z);
    x.mul(z); x.div(z); x.truediv(z); x.floordiv(z); x.mod(z); z.pow(x); x.where(flag, z); x.mask(flag, z);
    x.clip(0, z); x.between(0, z); log(x).fillna(z); x.round(1); x.astype('int'); g.isin([1, 2]); g.replace(1, 2);
    flag.map({True: 2, False: 5}); (t - start).dt.total_seconds(); (t - start).dt.days; (t - start).dt.seconds;
    (t - start).dt.microseconds; t.dt.normalize().dt.day; t.dt.isocalendar().week; t.dt.floor('D').dt.day;
    t.dt.ceil('D').dt.day; t.dt.round('D').dt.day; zoned.dt.tz_convert('Asia/Tokyo').dt.hour;
    t.dt.tz_localize('UTC').dt.hour; C(t.dt.day_name()); C(t.dt.month_name()); C(t.dt.to_period('Q'));
    C(t.dt.strftime('%m')); C(t.dt.date); C(t.dt.time); word.str.len(); C(f.str.lower()); C(f.str.upper());
    C(f.str.title()); C(f.str.capitalize()); C(f.str.casefold()); f.str.isalpha(); f.str.isalnum(); f.str.isdigit();
    f.str.isnumeric(); f.str.islower(); f.str.isupper(); C(word.str.strip('a')); C(word.str.lstrip('a'));
    C(word.str.rstrip('p')); f.str.startswith(('a', 'b')); word.str.endswith('p'); word.str.match('a.*');
    word.str.fullmatch('a.p'); word.str.contains('a|q'); word.str.count('a'); word.str.find('q'); C(word.str.get(0));
    C(word.str.slice(0, 2)); C(word.str.split('-').str[1]); C(word.str.replace('a', 'b'));
    C(word.str.removeprefix('a')); C(word.str.removesuffix('p'))
"""


@pytest.mark.filterwarnings("ignore:Series.dt.* is deprecated")
def test_every_word_of_the_vocabulary_gives_a_row_the_same_value_in_any_company(frame):
    codes = [code.strip() for code in CALLS.split(";")]
    ufuncs = {name: f for name in vocabulary.CALLS if isinstance(f := vocabulary.named(name), np.ufunc)}
    on_floats = {name: f.nin for name, f in ufuncs.items() if any(types.startswith("d" * f.nin) for types in f.types)}
    codes += [f"np.nan_to_num({name}({', '.join(['z / 4', 'x'][:count])}))" for name, count in on_floats.items()]
    codes += [f"t.{name}" for name in vocabulary.ATTRIBUTES if name.startswith("dt.") and f".{name}" not in CALLS]
    assert not [name for name in {*vocabulary.CALLS, *vocabulary.METHODS} - {*ufuncs, "I"} if f"{name}(" not in CALLS]
    generator = np.random.default_rng(0)
    for code in codes:
        matrix_of = matrix_maker(code if code.startswith(("C(", "s(", "te(")) else f"I({code})", frame)
        whole = matrix_of(frame)
        rows = generator.choice(len(frame), 3)
        np.testing.assert_allclose(matrix_of(frame.iloc[rows]), whole[rows], 1e-12, 1e-12, err_msg=code)


ACROSS_ROWS = """
    x - x.mean(); x / np.std(x); x.rank(); x.shift(1); x.cumsum(); np.cumsum(x); np.add.accumulate(x); x[::-1]; x[0];
    x.iloc[0] * x; x.index; x.size * x; x @ x * x; np.matmul(x, x) * x; x.isin(z); np.isin(x, z); g.map(x);
    g.replace(1); np.where(flag); np.interp(x, z, y); np.digitize(x, z); x + [1, 2]; x + np.array([1, 2]);
    x.fillna({0: 1}); x.fillna(method='ffill'); x.clip(0, 1, inplace=True); bs(x, knots=z);
    scale(x, center=x.median()); center(x, _state={}); np.select(flag, x); np.sin(*[x]); np.sin(x, **{});
    x.values[g]; np.random.normal(x); word.str[g]; word.str.cat()
"""


@pytest.mark.parametrize("code", [code.strip() for code in ACROSS_ROWS.split(";")])
def test_what_may_depend_on_other_rows_is_refused_without_computing_it(frame, code):
    with pytest.raises(ppl.ModelError):
        FormulaReader(DataSource(frame)).side(f"I({code})", [])


@pytest.mark.parametrize("place", ["y ~ {}", "y ~ I(x + {})", "{} ~ x", "y ~ ({} | g)", "y ~ C(f, levels=[{}])"])
@pytest.mark.parametrize(
    "code", ["np.savetxt('made', x)", "x.to_csv('made')", "x.values.tofile('made')", "x.pipe(np.save, 'made')"]
)
def test_a_formula_writes_no_file(frame, tmp_path, monkeypatch, place, code):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ppl.ModelError):
        ppl.regression(place.format(code), frame)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "code, message",
    [
        ("I(x.__class__)", "not known to work row by row"),
        ("I((lambda: x)())", "not known to work row by row"),
        ("I([x for x in z])", "not known to work row by row"),
        ("I(x * 9**9**9**9)", "not finite"),
        ("I(x * np.power(10**30, 10**30))", "not finite"),
        ("I(x * (1 << 10**12))", "not known to work row by row"),
        ("I(f == 'a' * 10**12)", "arithmetic on labels"),
        ("I(f.str.upper() * 10**12 == 'a')", "arithmetic on labels"),
        ("C(f, levels=['a'] * 10**12)", "not known to work row by row"),
        ("C(x.astype('U1000000000'))", "may convert only"),
        ("I(t.astype('int64'))", "holds times"),
        ("poly(x, 10**9)", "the limit is 100"),
        ("bs(x, df=10**9)", "the limit is 1,000"),
        ("I(f.str.contains('(a+)+b'))", "very long to match"),
        pytest.param("(" * 5000 + "x" + ")" * 5000, "cannot be read", id="brackets"),
        pytest.param(f"I({'x + ' * 2000}x)", "cannot be read", id="sum"),
    ],
)
def test_a_formula_neither_reaches_python_nor_stalls(frame, code, message):
    with pytest.raises(ppl.PPLError, match=message):
        ppl.regression(f"y ~ {code}", frame)


def test_a_comparison_does_not_turn_nan_into_false(frame):
    with pytest.raises(ppl.DataError, match=f"not a number in {(frame.x < 0).sum()} rows"):
        ppl.regression("y ~ I(log(x) > 0)", frame)
