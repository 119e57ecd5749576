"""Sampling networks from a model."""
