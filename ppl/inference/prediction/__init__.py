"""Run a model once per draw: to simulate outcomes, or to score each observation."""
