"""Initialisation, fold-in and exact top-k retrieval for latent factors."""
