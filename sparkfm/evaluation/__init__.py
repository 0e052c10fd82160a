"""Ranking, regression and classification metrics."""
