"""Censoring, truncation and extra zeros. Each is written once, and serves plain distributions and fused GLMs alike."""
