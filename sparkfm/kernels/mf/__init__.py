"""The kernels of matrix factorization: graph construction, vertex programs and top-k search."""
