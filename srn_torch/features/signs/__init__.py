"""Features of a pair of users in a static network."""
