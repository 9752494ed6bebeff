"""Record functions, read their jaxprs, and tell data from parameters."""
