import numpy as np
import pytest
import scipy.sparse as sp
from scipy import stats

from ppl import threads
from ppl.structure import cholesky
from ppl.structure.cholesky import Cholesky, Pattern


def design(kind, generator):
    """Z, and each column's rank."""
    rows = np.arange(3000)
    codes = {
        "nested": [rows // 5, rows // 10, rows // 20],
        "crossed": [generator.integers(600, size=3000), generator.integers(300, size=3000)],
        "crossed fully": [rows // 30, rows % 30],
        "slopes": [2 * (rows // 10), 2 * (rows // 10) + 1, generator.integers(90, size=3000)],
        "chain": [rows // 4, (rows + 1) // 4],
        "few": [rows % 7],
    }[kind]
    starts = np.cumsum([0, *(c.max() + 1 for c in codes)]) if kind not in ("slopes", "chain") else [0, 0, 600]
    columns = np.column_stack([start + own for start, own in zip(starts, codes, strict=False)])
    z = sp.csr_array((generator.normal(size=columns.size), (rows.repeat(len(codes)), columns.ravel())))
    return z, np.searchsorted(starts, np.arange(z.shape[1]), side="right")


@pytest.mark.parametrize("way", ["whole", "in blocks", "accelerated"])
@pytest.mark.parametrize("kind", ["nested", "crossed", "crossed fully", "slopes", "chain", "few"])
def test_against_dense_algebra(kind, way, monkeypatch):
    monkeypatch.setattr(cholesky, "is_for_accelerator", lambda *_: way == "accelerated")
    if way == "in blocks":
        monkeypatch.setattr(cholesky, "_BLOCK", 900)
        monkeypatch.setattr(cholesky, "_MOST_KEPT", 0)
        monkeypatch.setattr(cholesky, "_TILE", 16)
        monkeypatch.setattr(threads, "_BLOCK", 200)
    generator = np.random.default_rng(0)
    z, rank = design(kind, generator)
    matrix = (z.T @ z + sp.eye_array(z.shape[1])).tocoo()
    dense, pattern = matrix.toarray(), Pattern(*matrix.coords, rank)
    flat, places, inverse = np.zeros(pattern.length), pattern.places(*matrix.coords), np.linalg.inv(dense)
    flat[places] = matrix.data
    factor, right = Cholesky(pattern, flat), generator.normal(size=(len(dense), 2))
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(dense)[1])
    np.testing.assert_allclose(factor.solve(right), inverse @ right, atol=1e-12)
    np.testing.assert_allclose(factor.inverse[places], inverse[matrix.coords], atol=1e-12)
    move, moved = sp.coo_array((np.cos(matrix.row * 1.0 * matrix.col), matrix.coords)), np.zeros(pattern.length)
    moved[places] = move.data
    np.testing.assert_allclose(pattern.times(moved, right), move @ right, atol=1e-12)
    np.testing.assert_allclose(
        factor.inverse_move(moved)[places], -(inverse @ move @ inverse)[matrix.coords], atol=1e-11
    )
    loadings = sp.vstack([z[:50], sp.random_array((50, len(dense)), density=0.02, rng=generator)], "csr")
    np.testing.assert_allclose(factor.variances(loadings), (loadings @ inverse @ loadings.T).diagonal(), atol=1e-12)
    squares = [(draw := factor.draw(generator)) @ dense @ draw for _ in range(200)]
    assert stats.kstest(squares, stats.chi2(len(dense)).cdf).pvalue > 0.001
    assert pattern.corner <= {"crossed": 300, "slopes": 90}.get(kind, 50)


def test_an_indefinite_matrix_is_refused():
    pattern = Pattern(np.array([0]), np.array([1]), np.zeros(2))
    with pytest.raises(np.linalg.LinAlgError):
        Cholesky(pattern, np.array([1.0, 2.0, 0.0, 1.0]))


def test_an_indefinite_corner_is_refused_on_the_accelerator(monkeypatch):
    monkeypatch.setattr(cholesky, "is_for_accelerator", lambda *_: True)
    z, rank = design("crossed fully", np.random.default_rng(0))
    matrix = (z.T @ z + sp.eye_array(z.shape[1])).tocoo()
    pattern = Pattern(*matrix.coords, rank)
    flat = np.zeros(pattern.length)
    flat[pattern.places(*matrix.coords)] = matrix.data
    flat[-1] = -1
    assert pattern.accelerated
    with pytest.raises(np.linalg.LinAlgError):
        Cholesky(pattern, flat)
