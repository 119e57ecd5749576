"""Sign models: their fits, probabilities and evaluation."""
