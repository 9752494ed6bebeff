"""Which terms a formula has, which columns they get, and how many there may be."""

import re
from functools import reduce
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import ppl
from ppl.formulas import coding
from ppl.formulas.columns import DataSource
from ppl.formulas.encoding import Encoder
from ppl.formulas.syntax import FormulaReader

OF_R = [line.split("\t") for line in Path(__file__).with_name("terms_of_r.tsv").read_text().splitlines()]
GRID = pd.DataFrame([*product("pq", "rst", "uv")] * 5, columns=list("abc"))
GRID[["x", "z"]] = np.random.default_rng(0).normal(size=(len(GRID), 2))


def encoder_of(right, source):
    reader = FormulaReader(source)
    return Encoder(reader.side(right, []).fixed, reader.aliases, source)


def test_terms_and_intercepts_are_those_of_r():
    reader, refused = FormulaReader(DataSource(GRID)), []
    for right, intercept, terms in OF_R:
        try:
            names = list(map(reader.aliases.written, reader.side(right, []).fixed))
        except ppl.ModelError as error:
            assert re.search("no term on one side|a power only crosses", str(error)), right
            refused.append(right)
            continue
        expected = ["1"] * int(intercept) + terms.split()
        assert sorted(sorted(name.split(":")) for name in names) == sorted(sorted(t.split(":")) for t in expected), (
            right
        )
    assert len(refused) < len(OF_R) / 4 and not {right for right, *_ in OF_R[:8]} & set(refused)


def test_a_group_term_has_an_intercept_of_its_own():
    side = FormulaReader(DataSource(GRID)).side("x + ((z - 1):a | b)", [])
    assert [len(side.fixed), len(side.groups[0].slopes)] == [2, 1]


def test_columns_are_independent_and_span_every_cell_of_every_term():
    source = DataSource(GRID)
    full = {name: pd.get_dummies(GRID[[name]]).to_numpy(float) for name in GRID}
    for _, intercept, terms in OF_R[:60]:
        encoder = encoder_of(" + ".join([intercept, *terms.split()]), source)
        ones = np.ones((len(GRID), int(intercept)))
        pieces = [scipy.sparse.csr_array(piece.rows()).toarray() for piece in encoder.pieces(source)]
        cells = [
            reduce(np.multiply, columns)[:, None]
            for term in terms.split()
            for columns in product(*(full[name].T for name in term.split(":")))
        ]
        assert [piece.shape[1] for piece in pieces] == [len(labels or [""]) for labels in encoder.labels]
        if (ours := np.hstack([ones, *pieces])).size:
            ranks = map(np.linalg.matrix_rank, [ours, np.hstack([ones, *cells]), np.hstack([ours, *cells])])
            assert set(ranks) == {ours.shape[1]}, terms


def test_each_label_names_its_column():
    source = DataSource(GRID)
    encoder = encoder_of("0 + b:x:a", source)
    for label, column in zip(encoder.labels[0], encoder.pieces(source)[0].rows().toarray().T, strict=True):
        np.testing.assert_array_equal(column, GRID.x * (GRID.b + ":" + GRID.a == label))


def factors(rows, **levels):
    generator = np.random.default_rng(0)
    columns = {name: generator.permutation(np.arange(rows) % count) for name, count in levels.items()}
    numbers = {f"x{j}": generator.normal(size=min(rows, 200)).repeat(rows // 200) for j in range(20)}
    labels = {name: pd.Categorical(codes) for name, codes in columns.items()}
    return pd.DataFrame(labels | (numbers if rows < 10**5 else {}) | {"y": generator.normal(size=rows)})


TWO_LEVELS = {f"f{j}": 2 for j in range(40)}


@pytest.mark.parametrize(
    "right, rows, levels, message",
    [
        (":".join(list(TWO_LEVELS)[:10]), 200, TWO_LEVELS, "1,024 columns, but the data have only 200 rows. Its f0:f1"),
        (":".join(TWO_LEVELS), 200, TWO_LEVELS, "1,099,511,627,776 columns"),
        ("*".join(f"x{j}" for j in range(20)), 200, {}, "more than 10,000 terms"),
        ("*".join(f"x{j}" for j in range(9)), 200, {}, "only 200 rows. Take some terms out"),
        ("(.)^999999999999", 200, {}, "more than 10,000 terms"),
        ("g * h", 5000, {"g": 1000, "h": 1000}, r"g:h alone spans 1,000,000.*\(1 \| g:h\)"),
        ("g * h", 500_001, {"g": 1000, "h": 1000}, "the limit is 500,000"),
        ("name + x0", 20_000, {"name": 20_000}, "Its name alone spans 20,000"),
    ],
    ids=range(8),
)
def test_too_many_columns_are_refused_before_any_is_built(monkeypatch, right, rows, levels, message):
    monkeypatch.delattr(coding, "matrix_of")
    with pytest.raises(ppl.ModelError, match=message):
        ppl.regression(f"y ~ {right}", factors(rows, **levels))


def test_large_designs_that_the_rows_can_bear():
    source = DataSource(factors(20_000, g=8000, **dict(list(TWO_LEVELS.items())[:10])))
    for right, widths in [("g + x0", [7999, 1]), (":".join(list(TWO_LEVELS)[:10]), [1023])]:
        assert [piece.matrix.shape[1] for piece in encoder_of(right, source).pieces(source)] == widths
