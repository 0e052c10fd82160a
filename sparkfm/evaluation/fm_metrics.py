"""Apply a factorization machine or a sign model to an Arrow table or a DataFrame, and evaluate it."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.ml.functions import vector_to_array
from pyspark.sql import functions as F

from sparkfm.algorithms.fm.encoding.encoder import get_input_columns
from sparkfm.algorithms.fm.encoding.fields import CategoryField, Field
from sparkfm.algorithms.fm.encoding.labels import LabelEncoding
from sparkfm.data.arrow import as_arrow
from sparkfm.data.resources import get_thread_count
from sparkfm.estimators.fm.columns import build_field_columns
from sparkfm.evaluation import regression, tables
from sparkfm.evaluation.classification import evaluate_classifier, evaluate_multiclass
from sparkfm.evaluation.result import Evaluation, compute_calibration
from sparkfm.kernels.threads import map_in_threads
from sparkfm.spark.frames import Table, get_column

PROBABILITY, PREDICTION = "_sparkfm_probability", "_sparkfm_prediction"
_VECTOR = "_sparkfm_probabilities"
_INVALID_LABEL_OFFSET = 3  # Turns the index -1 into a label that `evaluate_classifier` rejects.
_BATCH_ROWS = 2**15


def _score_rows(model: Any, rows: Table) -> tuple[Table, Any]:
    """Add the column PREDICTION. For a classifier, also return the expression for the probabilities of its classes."""
    is_classifier = model.hasParam("probabilityCol")
    if isinstance(rows, pa.Table):
        predictor = model._get_predictor()
        inputs = pa.table({name: as_arrow(name, rows[name]) for name in predictor.columns})
        batches = [inputs.slice(start, _BATCH_ROWS) for start in range(0, len(rows), _BATCH_ROWS)]
        parts = map_in_threads(predictor.score_table, batches, get_thread_count())
        outputs, predictions = (np.concatenate([scores[index] for scores in parts]) for index in (0, 1))
        probabilities = np.column_stack([1 - outputs, outputs]) if is_classifier and outputs.ndim == 1 else outputs
        return tables.set_column(rows, PREDICTION, predictions), probabilities
    params = {"predictionCol": PREDICTION} | ({"predictionStdCol": None} if model.hasParam("predictionStdCol") else {})
    params |= {"probabilityCol": _VECTOR, "rawPredictionCol": ""} if is_classifier else {}
    scored = model.copy().setParams(**params).transform(rows)
    return scored, vector_to_array(scored[_VECTOR]) if is_classifier else None


def get_classes(model: Any) -> list[Any]:
    return list(model._get_predictor().label_encoding.classes)


def encode_classes(rows: Table, name: str, classes: list[Any]) -> Any:
    """Return the expression for the index in `classes` of each value of the column `name`, or -1."""
    if isinstance(rows, pa.Table):
        return LabelEncoding(True, classes=tuple(classes)).encode_labels(rows[name]).astype(np.int64)
    values = get_column(name).cast("string" if isinstance(classes[0], str) else "double")
    return (F.array_position(F.array(*map(F.lit, classes)), values) - 1).cast("int")


def _select_probability(probabilities: Any, indices: Any) -> Any:
    """Return each row's probability of the class `indices`. It is arbitrary for the index -1."""
    if isinstance(probabilities, np.ndarray):
        return probabilities[np.arange(len(probabilities)), indices]
    return probabilities[F.greatest(F.lit(indices), F.lit(0))]


def add_predictions(model: Any, rows: Table) -> Table:
    """Add PREDICTION, and for a classifier PROBABILITY: of the second of two classes, or else of the predicted one."""
    (scored, probabilities), classes = _score_rows(model, rows), get_classes(model)
    if not classes:
        return scored
    indices = 1 if len(classes) == 2 else encode_classes(scored, PREDICTION, classes)
    scored = tables.set_column(scored, PROBABILITY, _select_probability(probabilities, indices))
    return scored if isinstance(scored, pa.Table) else scored.drop(_VECTOR)


def evaluate_fm_classifier(model: Any, rows: Table, label_name: str, class_fractions: np.ndarray) -> Evaluation:
    """Evaluate `model` beside a constant: `class_fractions`, those of its classes in training."""
    (scored, probabilities), classes = _score_rows(model, rows), get_classes(model)
    labels, predicted = (encode_classes(scored, name, classes) for name in (label_name, PREDICTION))
    if len(classes) > 2:
        likelihood, confidence = (_select_probability(probabilities, indices) for indices in (labels, predicted))
        return evaluate_multiclass(scored, labels, predicted, likelihood, confidence, class_fractions)
    if classes in ([0, 1], [-1, 1]):  # The test rows may use the other of these encodings.
        labels = tables.get_values(scored, label_name).astype("double")
    else:
        labels = labels + (labels < 0).astype("int") * _INVALID_LABEL_OFFSET
    columns = {"label": labels, "predicted": predicted, "probability": _select_probability(probabilities, 1)}
    values = pa.table(columns) if isinstance(scored, pa.Table) else scored.select(*columns.values()).toDF(*columns)
    return evaluate_classifier(values, class_fractions[1])


def evaluate_fm_regressor(model: Any, rows: Table, label_name: str, mean: float) -> Evaluation:
    """Evaluate `model` beside a constant: `mean`, the mean training label."""
    scored, names = add_predictions(model, rows), {"label": label_name, "predicted": PREDICTION}
    sums = regression.sum_errors(
        tables.select_columns(scored, names), "label", mean, model._get_predictor().label_encoding.scale
    )
    return Evaluation(regression.compute_rmses(sums) | {"testRows": int(sums["rows"].sum())}, compute_calibration(sums))


def get_fields(model: Any) -> list[Field]:
    """Return the encodings of the model's columns."""
    return list(model._get_predictor().encoder.fields)


def _count_unseen_values(fields: list[Field], rows: pa.Table) -> np.ndarray:
    """Return, for each field in turn, the number of values without a feature of their own, and of all values."""
    counts = []
    for field in fields:
        values = as_arrow(field.spec.column, rows[field.spec.column]).combine_chunks()
        if isinstance(field, CategoryField):
            is_unseen = field.encode_rows(values).features == 0
        else:
            indices = pc.list_flatten(pc.struct_field(values, [values.type.get_field_index("indices")]))
            is_unseen = ~np.isin(indices.to_numpy(), field.table["key"].to_numpy())
        counts += [np.count_nonzero(is_unseen), len(is_unseen)]
    return np.array(counts)


def compute_unseen_fractions(fields: list[Field], rows: Table) -> dict[str, float]:
    """Return the fraction of values that training did not see, or pooled as rare, in each column of `rows`.

    Columns of floats and of dense vectors have no such values, and are left out.
    """
    fields = [field for field in fields if field.spec.column in rows.schema.names]
    if not isinstance(rows, pa.Table):
        specs = [field.spec for field in fields]
        rows = rows.select(build_field_columns(specs, rows)).toDF(*get_input_columns(specs))
    names = rows.schema.names
    types = rows.schema.types if isinstance(rows, pa.Table) else [data_type for _, data_type in rows.dtypes]
    sparse_names = [name for name, data_type in zip(names, types, strict=True) if str(data_type).startswith("struct")]
    fields = [
        field
        for field in fields
        if field.spec.field_type == "category"
        or (field.spec.field_type == "code" and field.table.num_rows)
        or field.spec.column in sparse_names
    ]
    counts: Any = tables.sum_batches(rows, partial(_count_unseen_values, fields)).reshape(-1, 2) if fields else []
    return {
        field.spec.column: float(unseen / max(total, 1)) for field, (unseen, total) in zip(fields, counts, strict=True)
    }
