"""Climbing, curvature, coordinates and metrics, which the modes, the sampler and the approximations share."""
