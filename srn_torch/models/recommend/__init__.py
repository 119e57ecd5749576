"""Rating models and recommenders."""
