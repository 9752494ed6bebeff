"""NumPyro distributions with a log density or draws of ours. docs/distributions.md says what each mends."""
