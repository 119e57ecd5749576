"""Named and synthetic networks."""
