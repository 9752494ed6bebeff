"""Coordinates that suit a sampler or an approximation."""
