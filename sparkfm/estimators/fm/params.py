"""The Params of the factorization machines."""

from typing import Any

from sparkfm.engines.fm.c2c.policy import SCHEDULES
from sparkfm.errors import InputError
from sparkfm.estimators.params import BaseParams, TrainingParams, ValidatedParam

C2C_PARAMS = ("numWorkers", "period", "schedule", "combine")
SGLD_PARAMS = ("temperature", "numDraws")
ENCODING_PARAMS = ("categoricalCols", "minCount", "numBuckets", "integersAsCategories")


class C2CParams(BaseParams):
    """The parameters of `c2c`. With engine 'auto', changing any of them selects it."""

    numWorkers = ValidatedParam(
        int, None, "c2c: shards, and models; by default from the cluster's cores", min_value=1, max_value=1024
    )
    period = ValidatedParam(
        int, None, "c2c: steps in a visit; by default enough to amortize Spark's overhead", min_value=1
    )
    schedule = ValidatedParam(str, "fcfs", "c2c: how a worker's next model is selected", choices=SCHEDULES)
    combine = ValidatedParam(
        str,
        "merge",
        "c2c: merge replicas between rounds, or train independent models that vote or are averaged",
        choices=("merge", "vote", "mean"),
    )


class SolverParams(BaseParams):
    """The parameters of the SGD and SGLD updates."""

    batchSize = ValidatedParam(
        int, None, "rows in a step; by default 1, or up to 256 if period is set", min_value=1, max_value=2**24
    )
    lambda0 = ValidatedParam(
        float, None, "precision of the intercept's prior; by default 0.01", min_value=0, max_value=1e30
    )
    lambdaW = ValidatedParam(
        float, None, "precision of the weights' prior; by default from the data", min_value=0, max_value=1e30
    )
    lambdaV = ValidatedParam(
        float, None, "precision of the factors' prior; by default from the data", min_value=0, max_value=1e30
    )
    temperature = ValidatedParam(
        float, None, "sgld: 1 samples the posterior; by default from the data", min_value=0, max_value=1e6
    )
    numDraws = ValidatedParam(
        int, 8, "sgld: draws that the model retains and averages, within 256 MiB", min_value=1, max_value=10_000
    )


class FMBaseParams(SolverParams, C2CParams, TrainingParams):
    """The parameters of every estimator that trains a factorization machine."""

    factorSize = ValidatedParam(
        int, None, "length of each feature's factors; 0 gives a linear model; by default from the data", min_value=0
    )
    engine = ValidatedParam(
        str,
        "auto",
        "local trains in the driver, c2c and dataframe on the executors",
        choices=("auto", "local", "c2c", "dataframe"),
    )
    solver = ValidatedParam(
        str,
        None,
        "by default from the data if factorSize is too, else sgd; MLlib's gd and adamW mean sgd",
        choices=("sgd", "sgld", "gd", "adamW"),
    )
    maxIter = ValidatedParam(int, None, "passes over the rows for each model; by default from the data", min_value=1)
    stepSize = ValidatedParam(
        float, None, "AdaGrad's step size; by default from the data", exclusive_min=0, max_value=1e3
    )
    tol = ValidatedParam(
        float,
        1e-4,
        "stop once three iterations reduce the validation loss, or if set the training loss, by a smaller fraction",
        min_value=0,
    )


class FMParams(FMBaseParams):
    featuresCol = ValidatedParam(str, "features", "column of vectors, or of arrays of numbers")
    inputCols = ValidatedParam(list, None, "raw columns to encode inside the model, instead of featuresCol")
    categoricalCols = ValidatedParam(list, None, "numeric inputCols to encode as categories, such as ids")
    minCount = ValidatedParam(
        int, 2, "inputCols: values in fewer training rows are pooled into one feature", min_value=1
    )
    numBuckets = ValidatedParam(
        int, None, "inputCols: buckets for a number; by default from the rows", min_value=1, max_value=256
    )
    integersAsCategories = ValidatedParam(
        bool, None, "inputCols: whether integers are categories as well as numbers; by default from the data"
    )
    labelCol = ValidatedParam(str, "label", "column to predict")
    predictionStdCol = ValidatedParam(
        str, None, "column that transform adds for the standard deviation over the draws; implies sgld"
    )
    initialModel = ValidatedParam(object, None, "a model to update on new rows alone; it supplies the unset columns")
    regParam = ValidatedParam(
        float,
        None,
        "MLlib's L2 penalty: lambdaW and lambdaV are this times the mean rows of a feature",
        min_value=0,
        max_value=1e12,
    )
    initStd = ValidatedParam(
        float,
        None,
        "standard deviation of the initial factors; by default from the data",
        exclusive_min=0,
        max_value=1e3,
    )
    fitIntercept = ValidatedParam(bool, True, "whether the model has an intercept")
    fitLinear = ValidatedParam(bool, True, "whether the model has a weight for each feature")
    miniBatchFraction = ValidatedParam(
        float,
        1.0,
        "below 1, each of maxIter (then by default 100) iterations visits this fraction of the rows",
        exclusive_min=0,
        max_value=1,
    )


class _ThresholdsParam(ValidatedParam):
    def validate_value(self, value: Any) -> list[float]:
        try:
            thresholds = [float(entry) for entry in value]
        except (TypeError, ValueError):
            thresholds = []
        if len(thresholds) < 2 or not all(0 <= entry < float("inf") for entry in thresholds) or thresholds.count(0) > 1:
            raise InputError(f"thresholds must have a positive number for each class, or 0 for one; got {value!r}.")
        return thresholds


class ProbabilityParams(BaseParams):
    probabilityCol = ValidatedParam(str, "probability", "vector of the classes' probabilities that transform adds")
    rawPredictionCol = ValidatedParam(
        str, "rawPrediction", "vector that transform adds: two classes' log odds, or more classes' log probabilities"
    )
    threshold = ValidatedParam(
        float, 0.5, "probability above which the positive class is predicted", min_value=0, max_value=1
    )
    thresholds = _ThresholdsParam(
        list, None, "a number for each class; that with the largest probability / threshold is predicted"
    )

    def validate_thresholds(self, class_count: int) -> None:
        if class_count > 2 and self.differs_from_default("threshold"):
            self.reject_params(["threshold"], f"to {class_count} classes, which take thresholds")
        if (thresholds := self.get_value("thresholds")) and self.differs_from_default("threshold"):
            self.reject_params(["threshold"], "together with thresholds")
        if thresholds and len(thresholds) != class_count:
            raise InputError(f"thresholds={thresholds} must have a number for each of the {class_count} classes.")
