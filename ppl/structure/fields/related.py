"""gr: effects whose covariance is known but for its scale, as from a pedigree or a phylogeny."""

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from ppl.structure.fields.base import Contrasts, Field, Number

_ROUNDING = 1e-11  # of a partial correlation


class Related(Field):
    """`factor` is the covariance's lower Cholesky factor. A pedigree's inverse is sparse, but for rounding."""

    def __init__(self, factor: np.ndarray) -> None:
        self.levels, self._log_determinant = len(factor), -2 * float(np.log(factor.diagonal()).sum())
        self.typical_deviation = float(np.sqrt(np.sum(factor**2) / len(factor)))
        inverse = np.tril(lapack.dpotri(factor, lower=True)[0])
        sizes = np.sqrt(inverse.diagonal())
        lower = sp.csr_array(inverse * (np.abs(inverse) > _ROUNDING * np.outer(sizes, sizes)))
        self._contrasts = Contrasts.of_matrix(lower + sp.tril(lower, -1).T)

    def contrasts(self, shape: Number) -> Contrasts:
        return self._contrasts

    def log_determinant(self, shape: Number) -> float:
        return self._log_determinant
