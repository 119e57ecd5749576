"""The report of `task=signs`."""
