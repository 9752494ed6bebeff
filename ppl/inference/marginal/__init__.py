"""Integrate sites out of a density by Laplace's method, from its gradients alone."""
