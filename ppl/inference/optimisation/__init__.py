"""Climbing and curvature, which the modes and the sampler's warm-up share."""
