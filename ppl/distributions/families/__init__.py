"""One file per GLM family, stating its maths."""
