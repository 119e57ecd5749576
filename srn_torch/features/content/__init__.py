"""Content-based features for ranking, from the attributes of items and users."""
