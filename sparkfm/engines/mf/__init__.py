"""The engines of matrix factorization, and its distributed queries."""
