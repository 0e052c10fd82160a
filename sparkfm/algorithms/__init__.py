"""Training and prediction, without Spark."""
