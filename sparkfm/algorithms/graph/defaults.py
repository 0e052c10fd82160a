"""Constants of the graph recommender. They were set on splits of the training rows of the benchmark `graph`."""

# Spectral bases.
MAX_RANK = 448  # of the two bases together
OVERSAMPLING = 16  # at most: further columns of each basis, which speed up subspace iteration
FIRST_BAND_SIZE = 8  # singular vectors; each further band, with a gain of its own, doubles the total
SELECTION_ITERATIONS, REFIT_ITERATIONS = 4, 2  # without and with the validation entries
MAX_VECTOR_BYTES = 2**27  # of all items; each block sends that much in each iteration
VECTOR_COPIES = 10  # the driver's peak memory, as a multiple of the vectors

# Item neighbors.
NEIGHBOR_COUNT = 200
MAX_NEIGHBOR_ENTRIES = 3 * 2**22  # of all items
BYTES_PER_NEIGHBOR = 128  # the driver's peak memory, with the vectors
MAX_SESSION_LENGTH = 500  # entries; a longer history is split, so that the cost is linear in its length
MAX_PAIRS, MIN_SESSION_LENGTH = 2**32, 32  # Large inputs get shorter sessions, so that they have at most these pairs.
SEQUENCE_WINDOW = 10  # entries
RIDGE_NEIGHBORS, RIDGE_SWEEPS = 48, 5
RIDGE_PENALTY = 1.5  # times the mean diagonal of the Gram matrix
MIN_REFIT_FRACTION = 0.005  # With fewer entries in validation, the refit keeps the neighbors and has one iteration.

# Recency.
HISTORY_HALF_LIVES = (1.0, 10.0)  # in later entries of the same user
TREND_HALF_LIVES = (0.02, 0.15)  # as fractions of all entries, so that the unit of time does not matter
TIME_SAMPLE_SIZE = 4096

# Selection of the weights.
VALIDATION_USERS, VALIDATION_FRACTION, MAX_VALIDATION_HISTORY = 5000, 0.15, 2000
CANDIDATES_PER_TERM, CANDIDATE_RANK = 50, 160  # Only that many leading vectors of a basis select candidates.
LENGTH_QUANTILES = (0.02, 0.98)  # of the histories' lengths; the weights are interpolated between these two
# Toward equal weights, for each user. It does not vanish with more users, since the validation entries differ
# systematically from future events: other users' later events are in the graph.
WEIGHT_PENALTY = 0.002
FISHER_ITERATIONS = 5

# Stars, and scores that no event determines.
LIKED_FRACTION_OF_SCALE = 0.7  # 3.5 of 5 stars, or 7 of 10
STAR_OUTLIER_FRACTION = 0.01  # of the rows, that may lie outside the scale
PRIOR_WEIGHT = 1e-4  # of popularity, which is at most 1; it only breaks ties
UNCONNECTED_SCORE = -10.0  # the most that an item outside the history's connected components scores
MAX_POPULARITY_PENALTY = 4  # With more, scores could overflow.
SIMILARITY_PENALTY = 0.2  # added to popularityPenalty for similar items
SIMILARITY_SHRINKAGE = 15  # users; a similar item with this many has its score halved

# Attributes.
ATTRIBUTE_BINS = 10  # quantiles of a numeric column
# An item without events. The share of its content term is selected by treating some items with events as new.
CONTENT_SHARES, SIMULATED_NEW_ITEMS, SIMULATED_USERS = (0.5, 0.35, 0.65, 0.2, 0.8, 0.9), 2000, 2000
NEW_ITEM_GAIN = 2.0  # of the two terms together, relative to the spectral term of the predicted vector
ATTRIBUTE_PENALTY, ATTRIBUTE_ITERATIONS = 1.0, 20  # of the ridge regression from attributes to vectors
USER_ATTRIBUTE_PENALTIES = (1.0, 10.0, 100.0)  # One is selected on a fifth of the sampled users.
ATTRIBUTE_SAMPLE_USERS, MAX_USER_ATTRIBUTES = 20_000, 10_000
