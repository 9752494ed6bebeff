"""The log CDF and the log survival function, accurate however small either is, and differentiable in every argument."""
