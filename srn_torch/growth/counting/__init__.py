"""The replay of a log into counts."""
