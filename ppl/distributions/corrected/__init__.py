"""NumPyro distributions with a log density or draws of ours. docs/internals.md says what each mends."""
