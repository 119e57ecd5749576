"""Report sections for ratings, rankings and predictions."""
