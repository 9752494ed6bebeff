"""Normal approximations that are fitted to the posterior: Pathfinder and ADVI."""
