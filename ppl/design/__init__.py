"""The data behind a linear predictor."""
