"""Attributes of users or items as vertices of the graph, and vectors for those that have no events."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from sparkfm.algorithms.fm.encoding.encoder import Encoder, summarize_fields, trim_summary
from sparkfm.algorithms.fm.encoding.spec import FieldSpec
from sparkfm.algorithms.graph import defaults
from sparkfm.algorithms.graph.histories import get_list_offsets
from sparkfm.algorithms.mf.graph import encode_ids
from sparkfm.errors import InputError
from sparkfm.kernels.mf.arrays import get_row_indices


class Features(NamedTuple):
    role: str  # `user` or `item`
    table: pa.Table  # The first column has the ids, which may repeat.
    specs: list[FieldSpec]  # of the other columns

    def validate_overlap(self, has_overlap: bool, event_ids: pa.Array) -> None:
        if not has_overlap:
            raise InputError(
                f"No id in {self.role}Features, such as {self.table.column(0)[:1].to_pylist()}, occurs in the events, "
                f"whose {self.role}s are such as {event_ids[:1].to_pylist()}. Use the same ids in both."
            )


def _find_present_values(values: pa.ChunkedArray) -> np.ndarray:
    """Return whether each value is neither null, NaN nor an empty string."""
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        return pc.not_equal(values, "").fill_null(False).to_numpy()
    return ~pc.is_null(values, nan_is_null=True).to_numpy()


def _encode_fields(features: Features, indices: np.ndarray, size: int) -> Iterator[tuple[bool, sparse.csr_matrix]]:
    """Yield whether each field is a vector, and its matrix. A missing value relates no vertices."""
    for spec in features.specs:
        values, rows, is_vector = features.table[spec.column], indices, spec.field_type == "vector"
        if not is_vector and isinstance(values.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
            values, rows = pc.list_flatten(values), rows[get_row_indices(get_list_offsets(values))]
        is_present = _find_present_values(values)
        if len(column := pa.table({spec.column: values.filter(pa.array(is_present))})):
            summary = trim_summary(spec, *summarize_fields([spec], column))
            encoder = Encoder.from_summaries([spec], [summary], len(column))
            offsets, columns, weights = encoder.encode_rows(column)
            entries = weights, (rows[is_present][get_row_indices(offsets)], columns)
            matrix = sparse.csr_matrix(entries, (size, encoder.width))
            matrix.eliminate_zeros()
            yield is_vector, matrix if is_vector else matrix.minimum(1)


def encode_attributes(features: Features, indices: np.ndarray, size: int) -> sparse.csr_matrix:
    """Return `size` unit rows of TF-IDF weights. `indices` has the row of each row of `features`."""
    blocks = [sparse.csr_matrix((size, 0))]
    for is_vector, matrix in _encode_fields(features, indices, size):
        counts = np.asarray(abs(matrix).sum(0)).ravel()
        is_shared = (matrix.getnnz(0) > 1) & (is_vector | (counts < size - 0.5))
        weights = np.ones(is_shared.sum()) if is_vector else np.log(size / np.maximum(counts[is_shared], 1))
        blocks.append(matrix[:, is_shared].multiply(weights))
    if not (matrix := sparse.hstack(blocks, "csr", np.float32)).nnz:
        role = features.role
        raise InputError(
            f"No value in {role}Features is shared by some {role}s and not by others, so none relates {role}s. "
            f"Add a column such as a category, split text into an array of words, or leave {role}Features unset."
        )
    norms = np.sqrt(np.asarray(matrix.multiply(matrix).sum(1)).ravel())
    return (sparse.diags(1 / np.maximum(norms, 1e-30)) @ matrix).astype(np.float32).tocsr()


def encode_groups(columns: pa.Table, indices: np.ndarray, size: int) -> dict[str, np.ndarray]:
    """Return each item's group index, or -1, for every column that has at most one string or integer for an item."""
    groups, checks = {}, (pa.types.is_string, pa.types.is_large_string, pa.types.is_boolean, pa.types.is_integer)
    for name, values in zip(columns.column_names, columns.columns, strict=True):
        if any(check(values.type) for check in checks):
            is_valid = _find_present_values(values) & (indices >= 0)
            codes, item_codes = encode_ids(values.filter(pa.array(is_valid)))[1], np.full(size, -1, np.int32)
            item_codes[indices[is_valid]] = codes
            if (item_codes[indices[is_valid]] == codes).all():
                groups[name] = item_codes
    return groups


def regress_vectors(attributes: sparse.csr_matrix, vectors: np.ndarray, penalty: float) -> np.ndarray:
    """Return the ridge coefficients of centered `vectors`, by preconditioned conjugate gradients."""
    transposed, ridge = attributes.T.tocsr(), np.float32(penalty)
    diagonal = np.asarray(transposed.multiply(transposed).sum(1)) + ridge
    residual = transposed @ vectors
    solution, direction, norms = np.zeros_like(residual), np.zeros_like(residual), np.ones_like(vectors[0])
    for _ in range(defaults.ATTRIBUTE_ITERATIONS):
        previous_norms, norms = norms, np.einsum("ak,ak->k", residual, residual / diagonal) + np.float32(1e-30)
        direction = residual / diagonal + norms / previous_norms * direction
        product = transposed @ (attributes @ direction) + ridge * direction
        step = norms / (np.einsum("ak,ak->k", direction, product) + np.float32(1e-30))
        solution += step * direction
        residual -= step * product
    return solution


def predict_vectors(known: sparse.csr_matrix, vectors: np.ndarray, new: sparse.csr_matrix) -> np.ndarray:
    """Predict the vectors of the rows `new` from those of the rows `known`."""
    is_needed, mean = known.getnnz(0) > 0, vectors.mean(0)
    return new[:, is_needed] @ regress_vectors(known[:, is_needed], vectors - mean, defaults.ATTRIBUTE_PENALTY) + mean
