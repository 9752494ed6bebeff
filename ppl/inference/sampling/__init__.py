"""NUTS: dynamics, warm-up, the chain driver and storage."""
