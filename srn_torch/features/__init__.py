"""Inputs of the learned heads, computed with NumPy and numba."""
