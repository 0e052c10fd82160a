"""The tuned constants of factorization machines. Priors are precisions, for standardized features and labels.

Unless a comment names another benchmark, `make bench RUN=fm` checks them.
"""

# Initial state
INITIAL_STD = 0.1  # of the sum of a row's factors
INITIAL_WEIGHT_SQUARES, INITIAL_FACTOR_SQUARES = 0.1, 0.01  # AdaGrad's sums of squared gradients

# Training
EARLY_STOPPING_ROUNDS = 3  # iterations without a lower validation loss
FIXING_PRECISION = 1e30  # A prior of this precision holds a parameter at 0.
FROZEN_SQUARES = 1e36  # An AdaGrad sum at which the learning rate is negligible, within float32.
MAX_MODEL_BYTES = 2**28  # of all draws of a model, unless a single draw is larger

# Calibration of a classifier's intercept
CALIBRATION_CLASS_ROWS = 10_000  # of the rarest class in the sample, which bounds the relative error by 1%
MAX_CALIBRATION_OUTPUTS = 4_000_000  # rows times outputs
CALIBRATION_TOLERANCE = 0.01  # relative error of a class's mean probability
MAX_CALIBRATED_LAMBDA_0 = 1.0  # A stronger prior on the intercept is respected instead.

# Classes and inspection
MAX_CLASSES, MAX_FRACTIONAL_CLASSES = 1000, 20
IMPORTANCE_ROWS = 2000  # training rows on which importances are measured
MAX_IMPORTANCE_COLUMNS = 100  # that are paired; also the most indices of a vector that are listed separately

# Updates of an initial model; `fm_quality updates`
UPDATE_PASSES = 4
UPDATE_ROW_WEIGHT = 6.0  # of a new row against an old one, in the fraction of its change that a feature retains
UPDATE_TIME_SCALE = 1.2  # Above 1, since AdaGrad's rates decay during the chain.
UPDATE_CURVATURE_SCALES = (1.0, 2.0)  # of weights, and of factors, whose gradients span few directions
MAX_POOLED_FRACTION = 0.5  # of a column's rows, above which its values count as mostly unique
UPDATE_SMOOTHING_ROWS = 10  # A feature's curvature per row is shrunk toward the mean, with this weight.

# The origin of the hyperparameter search
RANK = 8  # also that of a fit without a search
STEP_SCALE = 0.7  # the step size times the root mean square norm of a row
LAMBDA_0, LAMBDA_W, LAMBDA_V, TEMPERATURE = 0.01, 2.0, 8.0, 1 / 16

# The search's budget and stopping rules
TRIAL_ENTRIES = 1_200_000  # nonzeros that one trial visits, within MIN_PASSES and MAX_PASSES
MIN_PASSES, FEW_PASSES, MAX_PASSES = 2, 4, 32  # Up to FEW_PASSES, the result is not adapted to rows or workers.
MIN_VALIDATION_ROWS = 4000  # over all folds
MIN_MOVE_IMPROVEMENT, MIN_SWEEP_IMPROVEMENT = 1e-3, 0.1  # fractions of the loss
MAX_SWEEPS = 3
RANKS = (RANK, 32, 64, 128)  # Each compiles the kernels once more. These and the next constants: `fm_quality grid`
MIN_RANK_IMPROVEMENT, MIN_IMPROVEMENT_FOR_NEXT_RANK = 2e-3, 1.5e-2  # fractions of the loss
MIN_SGLD_IMPROVEMENT = 5e-3  # Its model is larger, and scores more slowly.
MAX_LOG2_COSTLY_PASSES = 2  # from the origin, for trials of a higher rank or of SGLD
RANK_OF_DOUBLE_COST = 24  # A step costs 1 + rank / this.
MIN_SAMPLE_GROWTH, MAX_SAMPLE_GROWTH, MAX_GROWN_SAMPLE_ENTRIES = 1.5, 5, 2_000_000  # for the trials of the factors
MAX_SGLD_COST_RATIO = 1.3  # of the search after the refinement of SGLD to the search before it
MAX_SEARCH_COST_RATIO = 2.0  # of the whole search to its part at RANK
MAX_LOG2_OFFSET = 12  # from the origin
MAX_WEIGHT_QUANTILE = 0.95  # at which the weights of validation rows are clipped

# Sign prediction with structural features; `signs quality`
SIGN_HYPERPARAMETERS = {"lambdaW": 2.0, "lambdaV": 10.0, "stepSize": 0.2, "temperature": 0.05}
SIGN_TRAINING_STEPS = 300_000  # rows visited, within 4 to 40 passes
STRUCTURE_STD = 0.3  # Lower than 1, since dozens of these features have the same priors and step as the two ids.
