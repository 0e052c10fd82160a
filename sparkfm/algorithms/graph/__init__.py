"""Ranking from events: a weighted sum of linear filters on the user-item graph."""
