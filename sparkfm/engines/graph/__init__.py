"""Where the histories of the graph recommender are stored and processed."""
