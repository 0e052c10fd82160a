"""The solvers of matrix factorization: one module each."""
