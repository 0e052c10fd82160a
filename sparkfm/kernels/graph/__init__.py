"""Kernels of the graph recommender."""
