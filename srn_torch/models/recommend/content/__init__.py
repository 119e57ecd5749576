"""The content-based part of a recommender, which serves cold-start items and users from attributes."""
