"""Inference routines. They see a model through `LogDensity` alone."""
