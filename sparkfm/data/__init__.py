"""Arrow conversion, input validation and storage, without Spark."""
