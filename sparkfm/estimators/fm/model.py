"""The models that FMClassifier and FMRegressor return."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.ml import Model
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import DenseMatrix, DenseVector, Matrix, SparseMatrix, SparseVector, Vector
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkfm.algorithms.fm.encoding.encoder import Encoder
from sparkfm.algorithms.fm.encoding.fields import VectorField
from sparkfm.algorithms.fm.inspection import Coefficients, compute_coefficients
from sparkfm.algorithms.fm.predictor import FMPredictor, Scores
from sparkfm.algorithms.fm.serialization import serialize_predictor
from sparkfm.data.model_store import SerializedModel
from sparkfm.engines.fm.scoring import build_score_column
from sparkfm.errors import InputError
from sparkfm.estimators.fm.columns import build_field_columns
from sparkfm.estimators.fm.params import FMBaseParams, FMParams, ProbabilityParams
from sparkfm.estimators.fm.result import FMFitResult
from sparkfm.estimators.fm.summary import FMClassificationSummary
from sparkfm.estimators.fm.validation import validate_values
from sparkfm.estimators.persistence import Persistent, Table
from sparkfm.serving.fm_scorer import FMScorer
from sparkfm.spark.frames import require_absent

Self = TypeVar("Self", bound="FMBaseModel")
_MAX_DENSE_INDICES = 2**24  # The coefficients of longer vectors are sparse.


class FMBaseModel(Model, FMBaseParams, Persistent):
    """A trained factorization machine, independent of the source of its features."""

    _fit_result: FMFitResult

    @classmethod
    def _from_result(cls: type[Self], estimator: FMBaseParams, fit_result: FMFitResult) -> Self:
        model = estimator._copyValues(cls())
        model._fit_result = fit_result
        model._setDefault(**{name: fit_result.chosen_params[name] for name in ("factorSize", "solver")})
        return model

    @property
    def history(self) -> pd.DataFrame:
        """The training history, with a row for each pass, or for each round of c2c."""
        return self._fit_result.history

    @property
    def visits(self) -> pd.DataFrame | None:
        """For c2c, a row for each visit of a model to a worker. Otherwise None."""
        return self._fit_result.visits

    @property
    def chosenParams(self) -> dict[str, Any]:
        """The resolved parameters. Pass them to an estimator to skip the search."""
        return dict(self._fit_result.chosen_params)

    @property
    def numFeatures(self) -> int:
        """The size of the vectors in `featuresCol`, or else the number of encoded features."""
        encoder = self._fit_result.predictor.encoder
        if (field := self._get_vector_field()) and field.width:
            return field.spec.vector_size or int(field.table["key"].to_numpy().max()) + 1
        return encoder.width

    @property
    def featureImportances(self) -> pd.DataFrame:
        """A row for each column and each pair of columns, the most important first.

        `otherColumn` is null except for a pair. `importance` is the standard deviation, over training rows, of what
        the column or the pair's interaction adds to the log odds or to the predicted number.
        """
        if self._fit_result.importances is None:
            raise InputError("A model that was saved by sparkfm 0.1 has no featureImportances. Train it again.")
        return self._fit_result.importances.copy()

    def _get_vector_field(self) -> VectorField | None:
        """Return the model's field if it is a single vector."""
        first, *others = self._fit_result.predictor.encoder.fields
        return first if isinstance(first, VectorField) and not others else None

    def _get_predictor(self) -> FMPredictor:
        """Return the predictor with the model's current Params."""
        predictor = self._fit_result.predictor
        if not isinstance(self, ProbabilityParams):
            return predictor
        self.validate_thresholds(len(predictor.label_encoding.classes))
        return replace(predictor, threshold=self.get_value("threshold"), thresholds=self.get_value("thresholds"))

    def _build_outputs(self, frame: DataFrame) -> list[Column]:
        predictor = self._get_predictor()
        includes_std = isinstance(self, FMParams) and bool(self.get_value("predictionStdCol"))
        if includes_std:
            predictor.require_draws("predictionStdCol")
        inputs = build_field_columns(predictor.encoder.specs, frame)
        scored, outputs = build_score_column(predictor, frame, inputs, includes_std), {}
        if predictor.label_encoding.output_shape:
            outputs["rawPredictionCol"] = array_to_vector(scored["logMean"])
            outputs["probabilityCol"] = array_to_vector(scored["mean"])
        elif predictor.label_encoding.logistic:
            positive = scored["mean"]
            log_odds = F.log(positive / (1 - positive))
            outputs["rawPredictionCol"] = array_to_vector(F.array(-log_odds, log_odds))
            outputs["probabilityCol"] = array_to_vector(F.array(1 - positive, positive))
        outputs["predictionCol"] = scored["prediction"]
        if includes_std:
            outputs["predictionStdCol"] = scored["std"]
        # As in MLlib, an empty name omits the column.
        names = {param_name: name for param_name in outputs if (name := self.get_value(param_name))}
        if len(set(map(str.lower, names.values()))) < len(names):
            raise InputError(f"The output parameters must name different columns; got {names}.")
        for param_name, name in names.items():
            require_absent(frame, [name], param_name)
        return [outputs[param_name].alias(name) for param_name, name in names.items()]

    def _serialize_state(self) -> tuple[dict[str, Any], dict[str, Table]]:
        attributes, tables = serialize_predictor(self._get_predictor())
        summary_attributes, summary_tables = self._fit_result.serialize_summary()
        return attributes | summary_attributes, tables | summary_tables

    def _deserialize_state(self, attributes: dict[str, Any], tables: dict[str, Any], spark: SparkSession) -> None:
        self._fit_result = FMFitResult.from_serialized(attributes, tables)


class _ColumnModel(FMBaseModel, FMParams):
    def _transform(self, dataset: DataFrame) -> DataFrame:
        outputs = self._build_outputs(dataset)  # First, since it reports schema errors.
        validate_values(self._get_predictor().encoder, dataset)
        return dataset.select("*", *outputs)

    def toLocal(self) -> FMScorer:
        """Return an `FMScorer`, which scores rows without Spark."""
        attributes, tables = self._fit_result.serialize_summary()
        extra_state = SerializedModel(self._build_metadata(attributes), tables)
        return FMScorer(**vars(self._get_predictor()), _extra_state=extra_state)

    @property
    def intercept(self) -> float:
        """The constant term, for a model of `featuresCol` with at most two classes. For sgld, the draws' mean."""
        return self._compute_coefficients().intercept

    @property
    def linear(self) -> Vector:
        """The weight of each index of the raw vectors, under the conditions of `intercept`."""
        coefficients, size = self._compute_coefficients(), self.numFeatures
        weights = SparseVector(size, coefficients.indices, coefficients.linear)
        return DenseVector(weights.toArray()) if size <= _MAX_DENSE_INDICES else weights

    @property
    def factors(self) -> Matrix:
        """A row of `factorSize` factors for each index of the raw vectors, under the conditions of `intercept`."""
        (indices, _, _, factors), size = self._compute_coefficients(), self.numFeatures
        rank = factors.shape[1]
        if size > _MAX_DENSE_INDICES:
            return SparseMatrix(
                size, rank, np.arange(rank + 1) * len(indices), np.tile(indices, rank), factors.T.ravel()
            )
        matrix = np.zeros((size, rank))
        matrix[indices] = factors
        return DenseMatrix(size, rank, matrix.ravel(), isTransposed=True)

    def predict(self, value: Any) -> Any:
        """Return the prediction for one row, without Spark.

        Args:
            value: A vector, for a model of `featuresCol`.
        """
        return self._score_vector(value).labels.tolist()[0]

    def _score_vector(self, value: Any) -> Scores:
        if not self._get_vector_field():
            raise InputError("A model of inputCols scores a table, not a vector. Call toLocal().predict.")
        if isinstance(value, SparseVector):
            row: Any = {"size": value.size, "indices": value.indices, "values": value.values}
        else:
            row = np.asarray(value.toArray() if isinstance(value, Vector) else value, float)
        predictor = FMBaseModel._get_predictor(self)
        return predictor.score_table(pa.table([pa.array([row])], predictor.columns))

    def _compute_coefficients(self) -> Coefficients:
        predictor = self._fit_result.predictor
        if not self._get_vector_field() or predictor.label_encoding.output_shape or len(predictor.members) > 1:
            raise InputError(
                "intercept, linear and factors need a model of featuresCol with at most two classes and "
                "combine='merge'. Use featureImportances."
            )
        return compute_coefficients(predictor, predictor.members[0])

    def _get_predictor(self) -> FMPredictor:
        """Also apply the column names from `setFeaturesCol` or `setInputCols`."""
        predictor = super()._get_predictor()
        names = self.get_value("inputCols") or [self.get_value("featuresCol")]
        if len(names) != len(predictor.columns):
            raise InputError(f"The model was trained on {len(predictor.columns)} column(s), not {len(names)}.")
        if names == predictor.columns:
            return predictor
        renamed = dict(zip(predictor.columns, names, strict=True))
        specs = [replace(spec, column=renamed[spec.column]) for spec in predictor.encoder.specs]
        return replace(
            predictor, encoder=Encoder.from_tables(specs, [field.table for field in predictor.encoder.fields])
        )


class FMClassifierModel(_ColumnModel, ProbabilityParams):
    """`transform` adds `rawPrediction`, `probability`, and `prediction` in the encoding of the training labels."""

    _training_frame: DataFrame | None = None

    @property
    def classes(self) -> list[Any]:
        """The labels, as floats or strings, in the order of `probability`."""
        return list(self._fit_result.predictor.label_encoding.classes)

    @property
    def numClasses(self) -> int:
        """The number of classes."""
        return len(self.classes)

    def predictProbability(self, value: Any) -> Vector:
        """Return the classes' probabilities for one row.

        Args:
            value: As for `predict`.
        """
        (output,) = self._score_vector(value).outputs
        return DenseVector(output if self.numClasses > 2 else [1 - output, output])

    def predictRaw(self, value: Any) -> Vector:
        """Return `rawPrediction` for one row.

        Args:
            value: As for `predict`.
        """
        logs = np.log(self.predictProbability(value).toArray())
        return DenseVector(logs if self.numClasses > 2 else logs - logs[::-1])

    def evaluate(self, dataset: DataFrame) -> FMClassificationSummary:
        """Return MLlib's summary of the predictions: `accuracy`, `areaUnderROC`, `roc` and so on.

        Args:
            dataset: Rows with the features and the label.
        """
        return FMClassificationSummary(self, dataset)

    @property
    def hasSummary(self) -> bool:
        """Whether the model was fitted on a DataFrame in this process."""
        return self._training_frame is not None

    def summary(self) -> FMClassificationSummary:
        """Return `evaluate` of the training rows, with `objectiveHistory` and `totalIterations`."""
        if self._training_frame is None:
            raise InputError("Only a model that was just fitted on a DataFrame has a summary. Call evaluate.")
        return FMClassificationSummary(self, self._training_frame, self.history["loss"].tolist())


class FMRegressorModel(_ColumnModel):
    """`transform` adds `prediction`."""


# MLlib's names
FMClassificationModel = FMClassifierModel
FMRegressionModel = FMRegressorModel
