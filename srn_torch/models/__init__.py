"""Fitted models, which answer in the caller's ids, and the functions that fit them."""
