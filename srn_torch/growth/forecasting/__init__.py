"""Ranking each user's next links and items."""
