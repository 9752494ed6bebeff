"""Terms whose levels are tied to each other: series, maps, pedigrees and Gaussian processes."""
