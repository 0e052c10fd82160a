"""The attributes of users or items as sparse rows, by the fields of the factorization machine's encoder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from sparkfm.algorithms.fm.encoding.encoder import Encoder, summarize_fields, trim_summary
from sparkfm.algorithms.fm.encoding.fields import Field
from sparkfm.algorithms.fm.encoding.spec import FieldSpec
from sparkfm.algorithms.mf.defaults import MAX_ATTRIBUTE_FEATURES
from sparkfm.data.arrow import find_indices


def _select_encodable_rows(spec: FieldSpec, table: pa.Table) -> tuple[np.ndarray, pa.Table]:
    """Return the rows that a field encodes, with their indices. A null vector has no entries."""
    column = table.select([spec.column])
    if spec.field_type != "vector":
        return np.arange(len(table)), column
    indices = np.flatnonzero(column.column(0).is_valid().to_numpy())
    return indices, column.take(indices)


def _encode_fields(fields: Sequence[Field], table: pa.Table) -> Iterator[sparse.csr_matrix]:
    yield sparse.csr_matrix(np.ones((len(table), 1), np.float32))  # Distinguishes the ids that have a row.
    for field in fields:
        indices, rows = _select_encodable_rows(field.spec, table)
        offsets, features, values = field.encode_rows(rows.column(0).combine_chunks())
        entries = values, (np.repeat(indices, np.diff(offsets)), features)
        yield sparse.csr_matrix(entries, (len(table), field.width))


@dataclass(frozen=True)
class AttributeEncoder:
    encoder: Encoder
    selected: np.ndarray  # the most frequent features, since the regression is cubic in their number

    @classmethod
    def from_sample(cls, specs: Sequence[FieldSpec], sample: pa.Table) -> "AttributeEncoder":
        fields: list[Field] = []
        for spec in specs:
            rows = _select_encodable_rows(spec, sample)[1]
            summary = trim_summary(spec, *summarize_fields([spec], rows))
            fields += Encoder.from_summaries([spec], [summary], len(rows)).fields
        counts = np.concatenate([matrix.getnnz(0) for matrix in _encode_fields(fields, sample)])
        most_frequent = np.argsort(-counts, kind="stable")[:MAX_ATTRIBUTE_FEATURES]
        return cls(Encoder(fields), np.sort(most_frequent[counts[most_frequent] > 0]))

    @property
    def groups(self) -> np.ndarray:
        """For each feature, the index of its field, counted from 1."""
        widths = [1, *(field.width for field in self.encoder.fields)]
        return np.repeat(np.arange(len(widths)), widths)[self.selected]

    def encode_rows(self, table: pa.Table) -> sparse.csr_matrix:
        return sparse.hstack(list(_encode_fields(self.encoder.fields, table)), "csr", np.float32)[:, self.selected]

    def encode_ids(self, ids: pa.Array, tables: Sequence[pa.Table]) -> sparse.csr_matrix:
        """Return a row for each of `ids`, which is empty if `tables` do not list it."""
        empty_row = sparse.csr_matrix((1, len(self.selected)), dtype=np.float32)
        if not tables:
            return empty_row[np.zeros(len(ids), int)]
        table = pa.concat_tables(tables)
        indices = find_indices(ids, table.column(0).combine_chunks())
        return sparse.vstack([empty_row, self.encode_rows(table)], "csr")[indices + 1]


class AttributeTable(NamedTuple):
    rows: Any  # An Arrow table or a DataFrame, whose first column has distinct ids. Only engines read it.
    encoder: AttributeEncoder
