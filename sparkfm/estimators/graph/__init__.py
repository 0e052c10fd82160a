"""GraphRecommender and its model."""
