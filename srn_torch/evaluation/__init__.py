"""Test metrics of fitted models, beside baselines."""
