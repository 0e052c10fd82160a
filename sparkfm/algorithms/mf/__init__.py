"""Matrix factorization as message passing on the graph of ratings."""
