"""FMClassifier and FMRegressor."""

from typing import Any

from pyspark.ml import Estimator
from pyspark.sql import DataFrame

from sparkfm.errors import InputError
from sparkfm.estimators.fm.columns import build_field_specs, get_checked_name, has_text_classes, select_training_rows
from sparkfm.estimators.fm.fitting import fit_fm, validate_params
from sparkfm.estimators.fm.model import FMClassifierModel, FMRegressorModel
from sparkfm.estimators.fm.params import FMParams, ProbabilityParams
from sparkfm.estimators.fm.updates import inherit_params
from sparkfm.estimators.persistence import Persistent
from sparkfm.spark.frames import Table, get_column, get_column_type, get_column_values
from sparkfm.spark.local_frame import LocalFrame, is_local_table


class _ColumnEstimator(FMParams, Persistent):
    def _fit_model(self, dataset: DataFrame, model_class: Any) -> Any:
        params, logistic = inherit_params(self, model_class), model_class is FMClassifierModel
        frame = LocalFrame(dataset) if is_local_table(dataset) else dataset
        validate_params(params, frame, logistic)
        label_name = params.get_value("labelCol") if logistic else get_checked_name(params, frame, "labelCol")
        is_text_label, specs = logistic and has_text_classes(frame, label_name), build_field_specs(params, frame)
        if (initial_model := params.get_value("initialModel")) is not None:
            initial_model = initial_model.copy().setParams(featuresCol=params.get_value("featuresCol"))
            params, predictor = params.setParams(initialModel=initial_model), initial_model._get_predictor()
            specs = predictor.encoder.specs
            if is_text_label != predictor.label_encoding.has_text_classes:
                label_type = get_column_type(frame, label_name, "labelCol").simpleString()
                raise InputError(
                    f"labelCol {label_name!r} is of type {label_type}, "
                    f"but initialModel has classes such as {predictor.label_encoding.classes[0]!r}. Cast it."
                )
        label = get_column_values(frame, label_name) if isinstance(frame, LocalFrame) else get_column(label_name)
        rows = select_training_rows(params, frame, specs, label, is_text_label)
        model = model_class._from_result(params, fit_fm(params, rows, specs, label_name, logistic))
        return model.setInitialModel(None)  # A chain of updates does not retain its predecessors.

    def _serialize_state(self) -> tuple[dict[str, Any], dict[str, Table]]:
        if self.get_value("initialModel") is not None:
            raise InputError("An estimator cannot be saved with its initialModel. Unset it, and save both.")
        return {}, {}


class FMClassifier(Estimator[FMClassifierModel], _ColumnEstimator, ProbabilityParams):
    """A factorization machine for two or more classes, labeled with numbers, booleans or strings.

    It reads vectors from `featuresCol`, or encodes the raw columns `inputCols` itself.
    `fit` takes a DataFrame, or a pandas or Arrow table.
    """

    def _fit(self, dataset: DataFrame) -> FMClassifierModel:
        model = self._fit_model(dataset, FMClassifierModel)
        model._training_frame = None if is_local_table(dataset) else dataset
        return model


class FMRegressor(Estimator[FMRegressorModel], _ColumnEstimator):
    """A factorization machine for regression with squared error.

    It reads vectors from `featuresCol`, or encodes the raw columns `inputCols` itself.
    `fit` takes a DataFrame, or a pandas or Arrow table.
    """

    def _fit(self, dataset: DataFrame) -> FMRegressorModel:
        return self._fit_model(dataset, FMRegressorModel)
