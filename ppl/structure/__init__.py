"""A model's linear predictors, the normal terms that enter them, and the algebra that integrates those out."""
