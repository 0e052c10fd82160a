"""Factorization machines: encoding, hyperparameter search, training and prediction."""
