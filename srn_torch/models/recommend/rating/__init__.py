"""The model of graded ratings."""
