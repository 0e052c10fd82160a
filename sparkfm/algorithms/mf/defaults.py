"""The tuned constants of matrix factorization. Penalties and variances are for ratings of variance 1.

Unless a comment names another source, `make bench RUN="mf accuracy shapes"` set them and checks them.
"""

INITIAL_STD = 0.1  # of the random factors
EARLY_STOPPING_ROUNDS = 5  # iterations without a lower validation RMSE

# `als` and `gd`. A factor penalty has a fixed part, and a part for each edge of the vertex.
BIAS_PENALTY = 3.0
FACTOR_PENALTY = (10.0, 0.02)
IMPLICIT_PENALTY = (5.0, 0.2)  # `mf ranking`
# The default confidence rises below this fraction of observed pairs, where the unobserved ones outweigh them.
# Set on splits of the training rows of `graph quality`.
SPARSE_DENSITY, MIN_CONFIDENCE_SCALE, MAX_CONFIDENCE_SCALE = 2.5e-3, 2.0, 16.0
IMPLICIT_CG_STEPS = 3  # per superstep; `mf implicit_speed`

# Their adaptation to the noise, set on generated ratings of several densities and on Bitcoin OTC. The margins
# favor a higher penalty, since one that is too low increases the RMSE more, and penalties never rise.
FULL_PENALTY_NOISE = 0.5  # noise variance from which the factors get all of FACTOR_PENALTY
NOISE_EXPONENT = 0.6  # Near 0.5: the noise's largest singular value grows with its standard deviation.
FACTOR_FREEDOM_MARGIN = 1.5  # multiple of the factors' degrees of freedom, as the two sides also co-adapt
BIAS_PENALTY_MARGIN = 2.0  # multiple of the estimate
MIN_RESIDUAL_FREEDOM = 0.02  # fraction of the edges; with less, the noise estimate is unreliable
PENALTY_UPDATE_RATIO = 0.9  # The penalties change once an estimate is below this fraction of its value.
MIN_PENALTY = 1e-3

# `variational`
DEFAULT_NOISE_VARIANCE = 0.6  # typical of real ratings
WARM_UP_PENALTY = (1.5, 0.06)
WARM_UP_VARIANCE_WEIGHTS = (0.0, 0.0, 0.5)  # by iteration; full variances would shrink random factors to 0
WARM_UP_MAX_RANK = 16  # At a higher rank the initial variances are scaled down, as they sum over coordinates.
ROTATION_ITERATIONS = (2, 3)
RELAXATION_FACTOR = 1.4  # Over-relaxation saves about half of the iterations; `mf speed`.
MAX_LOG_WEIGHT_STD = 0.7  # Two equal groups of rows keep a weight ratio below 10, or above about 20, exactly.

# Its prior means from features. Set on a split of the training rows of MovieLens; `mf features` checks them.
EMBEDDING_RANK = 32  # a whole number of SIMD lanes
EMBEDDING_ITERATIONS = 2  # each of two supersteps
EMBEDDING_DEGREE_OFFSET = 10.0  # multiple of the side's mean degree
FIRST_REGRESSION_ITERATION = ROTATION_ITERATIONS[-1]
MIN_FEATURE_ITERATIONS = 5  # A lower maxIter is faster without the embedding, which takes about one iteration.
INITIAL_PRIOR_PENALTY = 5.0
MIN_ATTRIBUTE_COUNT = 2  # Rarer categories are pooled.
MAX_ATTRIBUTE_FEATURES = 1024  # A regression of this size takes about 0.3 s.
ATTRIBUTE_SAMPLE_ROWS = 2**17  # on which the encoder is fitted

# The fraction of the ratings that may change over a chain of warm starts before the factors are perturbed. A
# factor that has shrunk to 0 stays 0, although more data may support it. On generated ratings, 10% growth
# increases the RMSE by up to 0.5%.
MAX_CHANGED_FRACTION = 0.08
MIN_HISTORY_FRACTION = 0.9  # of a vertex's edges: a complete history may lack a few deleted ratings
MAX_RANGE_EXCESS = 3  # multiples of the training range, beyond which a rating to fold in is an error
# The degree at which half of an item vector's squared length counts as signal. On MovieLens, any value from 5
# to 40 removes items with five ratings or fewer from the neighbors of popular items.
HALF_RELIABILITY_DEGREE = 15
