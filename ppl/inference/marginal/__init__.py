"""Integrate sites out of a density by Laplace's method: on its structure, or else by Hessian-vector products."""
