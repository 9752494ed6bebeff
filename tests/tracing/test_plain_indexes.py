"""The run that checks a model arranges plain indexes itself, and must pick what NumPy does."""

import jax
import numpy as np
import pytest

from ppl.tracing.spelling import marking_negatives

TABLE, G = np.arange(24.0).reshape(4, 3, 2), np.array([3, 0, 2, 2, 1])
INDEXES = [
    G,
    (G, 2),
    (G, G % 3),
    (G, 1, G % 2),
    G[:4].reshape(2, 2),
    (np.array(1), 2),
    (G, -1),
    (G[:, None], G % 3),
    G[:0],
]


@pytest.mark.parametrize("index", INDEXES, ids=range(len(INDEXES)))
def test_an_index_picks_what_numpy_does(index):
    with marking_negatives():
        found = jax.jit(lambda table: table[index])(TABLE)
    np.testing.assert_array_equal(found, TABLE[index], strict=True)
