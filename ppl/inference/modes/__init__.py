"""Finding a mode and its curvature: MAP, MLE and the Laplace approximation."""
