"""Latent classes, fitness, rating offsets and signs: what `model=latent` adds to the paper's model."""
