"""Evaluation of rating and ranking models on held-out data."""
