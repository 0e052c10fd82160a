"""Fast matrix factorization and factorization machines for PySpark."""

import lazy_loader

__version__ = "0.1.0"

# Imported on first use, so that serving and Spark's Python workers load only what they need.
# `make api` generates the types in __init__.pyi from these exports.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "data.libsvm": ["read_libsvm"],
        "errors": ["DataLostError", "InputError"],
        "estimators.fm.estimator": ["FMClassifier", "FMRegressor"],
        "estimators.fm.model": ["FMClassificationModel", "FMClassifierModel", "FMRegressionModel", "FMRegressorModel"],
        "estimators.graph.estimator": ["GraphRecommender"],
        "estimators.graph.model": ["GraphRecommenderModel"],
        "estimators.mf.estimator": ["ALS", "MatrixFactorization"],
        "estimators.mf.model": ["ALSModel", "MatrixFactorizationModel"],
        "estimators.signs.estimator": ["SignPredictor"],
        "estimators.signs.model": ["SignPredictorModel"],
        "evaluation.ranking": ["RankingEvaluator"],
    },
)
