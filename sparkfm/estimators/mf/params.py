"""The parameters of matrix factorization."""

from sparkfm.estimators.fm.params import C2CParams, SolverParams
from sparkfm.estimators.params import TrainingParams, ValidatedParam

_HINT = "accepted for programs written for MLlib; has no effect"


class FactorizationParams(TrainingParams, C2CParams, SolverParams):
    userCol = ValidatedParam(str, "user", "column of user ids: strings or integers")
    itemCol = ValidatedParam(str, "item", "column of item ids: strings or integers")
    ratingCol = ValidatedParam(
        str, "rating", "column of ratings; with implicitPrefs and no such column, each row counts 1"
    )
    solver = ValidatedParam(
        str,
        "auto",
        "auto is variational, unless other parameters require als or gd",
        choices=("auto", "variational", "als", "gd", "sgld", "sgd"),
    )
    engine = ValidatedParam(
        str,
        "auto",
        "auto is local where the data fits the driver and that is faster; else blocks, or dataframe on Spark Connect",
        choices=("auto", "local", "blocks", "dataframe", "graphframes", "c2c"),
    )
    maxIter = ValidatedParam(int, None, "maximum number of iterations (default: 20; gd 100)", min_value=1)
    tol = ValidatedParam(
        float, None, "stop when the relative loss decrease is at most this; 0 disables the test", min_value=0
    )
    regParam = ValidatedParam(
        float, None, "als and gd: penalty on a vertex's factors, for each of its ratings", min_value=0
    )
    stepSize = ValidatedParam(
        float, None, "gd: multiple of the safe step (default: 1.9); below 2 cannot diverge", exclusive_min=0
    )
    vertexTol = ValidatedParam(
        float,
        None,
        "skip a vertex whose predicted loss decrease per rating is below this (default: 0, which skips none; gd 1e-4)",
        min_value=0,
    )
    restarts = ValidatedParam(int, 1, "number of random initializations; the best model is kept", min_value=1)
    implicitPrefs = ValidatedParam(bool, False, "the ratings are counts of events, such as plays or clicks")
    alpha = ValidatedParam(
        float, None, "implicitPrefs: confidence is 1 + alpha * |count| (default: grows with its logarithm)", min_value=0
    )
    nonnegative = ValidatedParam(bool, False, "constrain the factors to 0 or more")
    numBlocks = ValidatedParam(
        int, None, "distributed engines: partitions (default: from the data)", min_value=1, max_value=10_000
    )
    coldStartStrategy = ValidatedParam(
        str,
        "bias",
        "for an unknown id: predict the mean plus whichever bias is known, drop the row, or return NaN",
        choices=("bias", "drop", "nan"),
    )
    checkpointInterval = ValidatedParam(
        int, 5, "with checkpointDir: iterations between checkpoints; -1 for none", min_value=-1
    )
    numUserBlocks = ValidatedParam(int, 10, _HINT, min_value=1, is_hint=True)
    numItemBlocks = ValidatedParam(int, 10, _HINT, min_value=1, is_hint=True)
    blockSize = ValidatedParam(int, 4096, _HINT, min_value=1, is_hint=True)
    intermediateStorageLevel = ValidatedParam(str, "MEMORY_AND_DISK", _HINT, is_hint=True)
    finalStorageLevel = ValidatedParam(str, "MEMORY_AND_DISK", _HINT, is_hint=True)
