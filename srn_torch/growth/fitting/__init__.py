"""Maximum-likelihood estimation, standard errors and the comparison of variants."""
