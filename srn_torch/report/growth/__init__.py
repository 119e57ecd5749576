"""Report sections of the growth tasks."""
