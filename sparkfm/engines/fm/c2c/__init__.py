"""Client-to-client training: models move between the executors that store the rows."""
