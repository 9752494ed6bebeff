"""A model as a function of one vector."""
