"""The fitted models of `task=ranking` and their training."""
