"""Time-decayed features of a dated log."""
