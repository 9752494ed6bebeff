"""Curvature at any dimension, from a bounded number of products with the Hessian."""

from collections.abc import Callable, Iterable

import numpy as np

from ppl.density.hierarchy import Blocks
from ppl.inference.optimisation.metric import Metric
from ppl.inference.optimisation.objective import Objective, Point

Product = Callable[[np.ndarray], np.ndarray]  # a vector, or one in each row -> minus the Hessian times it

_STEP = 1e-3  # in standard deviations
_MOST_COLOURS = 48
_LANCZOS_STEPS = 160
_ENTRIES_TOGETHER = 2048  # small vectors share a call into compiled code


def products(objective: Objective, point: Point) -> Product:
    """By differences of gradients. A vector should be about a standard deviation long."""

    def product(vectors: np.ndarray) -> np.ndarray:
        moved = objective.each(list(point.x + _STEP * np.atleast_2d(vectors)))
        changes = [np.where(np.isfinite(one.value), point.gradient - one.gradient, 0.0) for one in moved]
        return np.reshape(changes, vectors.shape) / _STEP

    return product


def diagonal_blocks(
    product: Product, scale: np.ndarray, place: slice, blocks: Blocks, generator: np.random.Generator
) -> np.ndarray:
    """Of one site: an array of (levels, width, width).

    Levels that share no rows can be moved all at once, and two moves with other signs show whether they can.
    Otherwise the result is exact for a few dozen levels, and an unbiased estimate for more.
    """
    entries = blocks.split(np.arange(place.start, place.stop))

    def estimate(colours: int) -> np.ndarray:
        found = np.zeros((blocks.levels, blocks.width, blocks.width))
        steps = scale[entries] * generator.choice([-1, 1], entries.shape)
        moves = [(slice(colour, None, colours), column) for colour, column in np.ndindex(colours, blocks.width)]
        for start in range(0, len(moves), together := max(1, _ENTRIES_TOGETHER // len(scale))):
            vectors = np.zeros((len(own := moves[start : start + together]), len(scale)))
            for vector, move in zip(vectors, own, strict=True):
                vector[entries[move]] = steps[move]
            for change, (levels, column) in zip(product(vectors), own, strict=True):
                found[levels, column] = change[entries[levels]] / steps[levels, column, None]
        return (found + found.mT) / 2

    if blocks.levels > _MOST_COLOURS // 2:
        first, second = estimate(1), estimate(1)
        if np.mean(np.abs(first - second) > 0.05 * np.abs(first + second)) < 0.02:
            return (first + second) / 2
    return estimate(min(blocks.levels, _MOST_COLOURS))


def deviations(
    product: Product, scale: np.ndarray, places: Iterable[slice], generator: np.random.Generator
) -> np.ndarray:
    """Each coordinate's standard deviation, given the others. The guess `scale` stays where no curvature is found."""
    diagonal = scale**-2
    for place in places:
        entries = Blocks(place.stop - place.start, 1)
        diagonal[place] = np.abs(diagonal_blocks(product, scale, place, entries, generator).ravel())
    return np.where(diagonal * scale**2 > 1e-8, diagonal**-0.5, scale)


def lanczos(product: Product, size: int, steps: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues, and eigenvectors in rows, of the matrix within a Krylov space. Those at both ends come out right.

    SciPy's `eigsh` has no result if it is stopped early, and products by differences would never satisfy it.
    """
    basis, projected = np.zeros((steps, size)), np.zeros((steps, steps))
    vector = generator.standard_normal(size)
    for i in range(steps):
        vector -= basis[:i] @ vector @ basis[:i]
        basis[i] = vector / np.linalg.norm(vector)
        image = product(basis[i])
        projected[i, : i + 1] = basis[: i + 1] @ image
        vector = image - projected[i, : i + 1] @ basis[: i + 1]
        if np.linalg.norm(vector) <= 1e-6 * np.linalg.norm(image):  # the space is exhausted, so open another
            vector = generator.standard_normal(size)
    values, vectors = np.linalg.eigh(projected)
    return values, vectors.T @ basis


def curvature_metric(objective: Objective, generator: np.random.Generator, point: Point, scale: np.ndarray) -> Metric:
    """The diagonal of the curvature, and the directions that it fits worst. `scale` is a guess at the deviations."""
    product, layout = products(objective, point), objective.target.target.layout
    scale = deviations(product, scale, (place for place, _ in layout.places.values()), generator)
    steps = min(_LANCZOS_STEPS, len(scale))
    values, vectors = lanczos(lambda v: scale * product(scale * v), len(scale), steps, generator)
    return Metric(scale, vectors, np.maximum(np.abs(values), 1e-8) ** -0.5 - 1)
