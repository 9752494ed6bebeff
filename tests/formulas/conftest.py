import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def frame():
    generator, rows = np.random.default_rng(0), 120
    x, z = generator.normal(size=rows), generator.uniform(1, 3, rows)
    g, f = generator.integers(8, size=rows), generator.choice(["a", "b", "c", "d"], rows)
    y = 1 + x + np.sin(3 * z) + (f == "b") + generator.normal(size=8)[g] + generator.normal(0, 0.5, rows)
    counts = generator.poisson(np.exp(y / 3))
    columns = {"y": y, "x": x, "z": z, "f": f, "g": g, "h": generator.choice(["p", "q", "r"], rows), "n": counts}
    return pd.DataFrame(columns | {"flag": generator.uniform(size=rows) < 0.4})
