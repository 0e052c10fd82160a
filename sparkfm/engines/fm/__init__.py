"""The engines of factorization machines."""
