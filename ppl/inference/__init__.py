"""Inference routines. They see a model through `Target` alone."""
