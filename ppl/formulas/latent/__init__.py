"""Terms that no design matrix can state: series, maps, pedigrees, Gaussian processes and monotonic effects."""
