"""`ppl.regression`: write an ordinary model from a formula and a data frame."""
