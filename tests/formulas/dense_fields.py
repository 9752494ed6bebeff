"""Each term's covariance as a dense matrix, from its definition, and the likelihoods that follow from one."""

import re
from collections import defaultdict

import numpy as np
import pandas as pd
from scipy.linalg import block_diag, orth
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal, poisson

AREAS = [f"a{i:02}" for i in range(24)]
# A grid of 4 by 5, a separate triangle, and an island.
PAIRS = [(i, j) for i in range(20) for j in (i + 1, i + 5) if j < 20 and (j == i + 5 or j % 5)]
PAIRS += [(20, 21), (21, 22), (20, 22)]
KERNELS = {
    "exponential": lambda r: np.exp(-r),
    "matern32": lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    "matern52": lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
    "gaussian": lambda r: np.exp(-(r**2) / 2),
}


def neighbours():
    matrix = np.zeros((24, 24))
    matrix[tuple(np.transpose(PAIRS))] = 1
    return pd.DataFrame(matrix + matrix.T, AREAS, AREAS)


def pedigree():
    """By the tabular method."""
    generator, matrix = np.random.default_rng(0), np.eye(24)
    for i in range(6, 24):
        parents = generator.choice(i, 2, replace=False)
        matrix[i, :i] = matrix[:i, i] = matrix[parents, :i].mean(0)
        matrix[i, i] = 1 + matrix[tuple(parents)] / 2
    return pd.DataFrame(matrix, AREAS, AREAS)


def icar():
    matrix = neighbours().to_numpy()
    return np.linalg.pinv(np.diag(matrix.sum(1)) - matrix, hermitian=True, rtol=1e-10)


def scaled_icar():
    whole = icar()
    parts = [whole[own, own] for own in (slice(20), slice(20, 23))]
    return block_diag(*(part / np.exp(np.log(part.diagonal()).mean()) for part in parts), 0.0)


def walk(times, order):
    """At these whole times. A walk of the second order is made orthogonal to a line over every step."""
    grid = np.arange(times.min(), times.max() + 1)
    places, steps = (times - grid[0]).astype(int), np.linalg.matrix_power(np.tri(len(grid)), order)
    if order == 1:
        steps, (grid, places) = steps[np.unique(places)], np.unique(times, return_inverse=True)
    null = orth(np.vander(grid - grid.mean(), order))
    steps = (steps - null @ null.T @ steps)[places]
    return steps @ steps.T


def by_series(data, of_times, by="g"):
    matrix = np.zeros((len(data),) * 2)
    for rows in data.groupby(by).indices.values():
        matrix[np.ix_(rows, rows)] = of_times(data.t.to_numpy()[rows])
    return matrix


def covariance(term, data, params, prefix=""):
    """Of the term, for the rows of the data."""
    kind, name = term.split("(")[0], re.sub(r", (W|k.*)\)", ")", term)
    if "gr(" in term:
        kind, name = "gr", "area"
    sd, codes = params[f"sd_{prefix}{name}"], pd.Index(AREAS).get_indexer(data.area)
    data = data if "|" in term else data.assign(g=0)
    if kind == "ar1":
        return sd**2 * by_series(data, lambda t: params[f"cor_{name}"] ** np.abs(t[:, None] - t))
    if kind in ("rw1", "rw2"):
        return sd**2 * by_series(data, lambda t: walk(t, int(kind[-1])))
    if kind == "gp":
        places = data[["east", "north"] if "north" in term else ["east"]]
        kernel = next((one for one in KERNELS if one in term), "matern32")
        return sd**2 * KERNELS[kernel](cdist(places, places) / params[f"length_{name}"])
    share = params.get(f"share_{name}", 0)
    levels = {"icar": icar(), "gr": pedigree().to_numpy(), "bym2": share * scaled_icar() + (1 - share) * np.eye(24)}
    return sd**2 * levels[kind][np.ix_(codes, codes)]


def normal_likelihood(y, x, matrix, reml=False):
    """With the coefficients profiled or integrated out; and those, with their covariance."""
    weighted = np.linalg.solve(matrix, x)
    spread = np.linalg.inv(x.T @ weighted)
    beta = spread @ weighted.T @ y
    value = multivariate_normal.logpdf(y, x @ beta, matrix)
    return value + reml * np.linalg.slogdet(2 * np.pi * spread)[1] / 2, beta, spread


def poisson_likelihood(y, eta, matrix):
    """By Laplace's method."""
    values, vectors = np.linalg.eigh(matrix)
    root, z = vectors * np.sqrt(values.clip(0)), np.zeros(len(y))
    for _ in range(50):
        mean = np.exp(eta + root @ z)
        curvature = np.eye(len(y)) + root.T * mean @ root
        step = np.linalg.solve(curvature, root.T @ (y - mean) - z)
        z += step / max(1, np.abs(root @ step).max())
    return poisson.logpmf(y, mean).sum() - z @ z / 2 - np.linalg.slogdet(curvature)[1] / 2


def frame(seed=0):
    """Three series with gaps, in no order, whose outcomes have a little of every term."""
    generator = np.random.default_rng(seed)
    data = pd.DataFrame({"g": np.repeat(list("abc"), 30), "t": np.tile(np.arange(1991, 2021), 3)})
    data = data.assign(area=generator.choice(AREAS[1:], 90), x=generator.normal(size=90))
    data["east"], data["north"] = generator.uniform(0, 10, (2, 90)).round(1)
    return data[data.t != 2003].sample(80, random_state=seed).reset_index(drop=True)


def with_outcomes(data, matrix, seed=0):
    generator = np.random.default_rng(seed)
    eta = 1.5 + 0.3 * data.x + generator.multivariate_normal(np.zeros(len(data)), matrix, method="eigh")
    return data.assign(y=eta + 0.3 * generator.normal(size=len(data)), count=generator.poisson(np.exp(eta)))


def matrices(term):
    return {"W": neighbours()} if ", W" in term else {"A": pedigree()} if ", A" in term else None


def data_for(term):
    truth = defaultdict(lambda: 0.05 if "rw2" in term else 0.25 if "rw1" in term else 0.7)
    truth |= {"share_bym2(area)": 0.6, "length_gp(east, north)": 3.0}
    return with_outcomes(data := frame(), covariance(term, data, truth))


def columns(term, data):
    series = pd.get_dummies(data.g if "|" in term else 0 * data.t).to_numpy()
    centres = data.groupby(series.argmax(1)).t.transform(lambda t: (t.min() + t.max()) / 2)
    return np.column_stack(
        [np.ones(len(data)), data.x, *(series.T * (data.t - centres).to_numpy())[: 3 * ("rw2" in term)]]
    )
