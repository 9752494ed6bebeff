"""Models whose rows stay on a Dask cluster."""
