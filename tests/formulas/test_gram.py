import numpy as np
import pytest
import scipy.sparse

import ppl
from ppl.formulas.encoding import Piece
from ppl.formulas.gram import gram_of
from ppl.formulas.triplets import Triplets


@pytest.mark.parametrize("levels", [0, 5, 90])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_cross_products_are_those_of_the_dense_design(monkeypatch, levels, is_weighted):
    monkeypatch.setattr("ppl.formulas.gram._BLOCK", 256)
    generator, rows = np.random.default_rng(0), 1000
    pieces = [Piece(generator.normal(3, 1, (rows, width))) for width in (2, 1)]
    if levels:
        factor = Piece(scipy.sparse.eye_array(levels, format="csr")[:, 1:], generator.permutation(rows) % levels)
        pieces = [pieces[0], factor, pieces[1], Piece(scipy.sparse.csr_array(factor.dense() * pieces[1].matrix))]
    weights = generator.integers(1, 4, rows) if is_weighted else None
    gram = gram_of(pieces, True, rows, weights)
    x = np.column_stack([np.ones(rows), *(piece.dense() for piece in pieces)]) - gram.centres
    expected = x.T @ x / rows if weights is None else x.T * weights @ x / weights.sum()
    np.testing.assert_allclose(gram.matrix.toarray(), expected, atol=1e-12)
    np.testing.assert_allclose(gram.matrix.diagonal(), expected.diagonal())
    some, others = generator.permutation(len(expected))[1:], np.array([2, 0])
    found = gram.matrix.block(some, some).solve(gram.matrix.block(some, others).toarray())
    np.testing.assert_allclose(expected[np.ix_(some, some)] @ found, expected[np.ix_(some, others)], atol=1e-10)


def test_a_group_term_is_checked_with_the_columns_that_the_fixed_terms_drop(frame):
    with pytest.raises(ppl.ModelError, match="0 in every row"):
        ppl.regression("y ~ f * h + (f * h | g)", frame[(frame.f != "b") | (frame.h != "q")])


def test_the_cross_products_of_two_wide_factors_are_solved_as_a_dense_matrix_is():
    generator = np.random.default_rng(0)
    first, second = (np.eye(levels)[generator.integers(levels, size=2000)][:, 1:] for levels in (20, 150))
    x = np.c_[np.ones(2000), first, second]
    matrix, right = x.T @ x, generator.normal(size=(169, 2))
    found = Triplets(*matrix.nonzero(), matrix[matrix != 0], matrix.shape).solve(right)
    np.testing.assert_allclose(found, np.linalg.solve(matrix, right), 1e-8)
