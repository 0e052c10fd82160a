"""The checkpoint store of factorization machines."""

import logging
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from sparkfm.algorithms.fm.checkpoint import ChainCheckpoint
from sparkfm.algorithms.fm.config import TrainingConfig
from sparkfm.algorithms.fm.encoding.spec import ENCODING_VERSION
from sparkfm.algorithms.fm.profiling import DatasetEncoding
from sparkfm.algorithms.fm.serialization import deserialize_checkpoint, serialize_checkpoint
from sparkfm.estimators.checkpoint import CheckpointStore
from sparkfm.estimators.fm.params import FMBaseParams, ProbabilityParams

log = logging.getLogger("sparkfm")
# `resume_chain` compares the resolved number of workers, since numWorkers may be unset.
_IGNORED_PARAMS = (
    "numWorkers",
    "schedule",
    "predictionStdCol",
    *(param.name for param in ProbabilityParams.list_params()),
)
_FORMAT_2_PARAMS = ("fitIntercept", "fitLinear", "miniBatchFraction")  # with defaults other than None


class FMCheckpointStore(CheckpointStore):
    def __init__(self, params: FMBaseParams, rows: DataFrame, config: TrainingConfig) -> None:
        # These keys, like all keys of the fingerprint, are part of the saved format.
        extra_fields: dict[str, Any] = {
            "solver": config.solver,
            "factorSize": config.objective.rank,
            "the kind of label": config.objective.logistic,
        }
        # The saved checksum of the rows excludes the size of a vector.
        structs = [field.name for field in rows.schema if isinstance(field.dataType, StructType)]
        for name in structs:
            rows = rows.withColumn(name, rows[name].dropFields("size"))
        unchanged = [
            name for name in _FORMAT_2_PARAMS if params.hasParam(name) and not params.differs_from_default(name)
        ]
        if config.warm_start:
            extra_fields["initialModel"] = float(sum(draw.sum(dtype=float) for draw in config.warm_start.draws))
        super().__init__(params, rows, [*_IGNORED_PARAMS, *unchanged], extra_fields)
        #: Such a checkpoint resumes with encoding version 1, and without calibration.
        self.is_format_1 = bool(self.saved_fingerprint) and "encoding version" not in self.saved_fingerprint
        if not self.is_format_1:
            choices = [config.chooses_rank, config.chooses_solver]
            self.extend_fingerprint(
                {"encoding version": ENCODING_VERSION, "whether factorSize and solver are set": choices}
            )

    @property
    def worker_count(self) -> int | None:
        """The worker count of the interrupted fit, whose cluster may have had another size."""
        return self.saved_fingerprint.get("numWorkers")

    def resume_chain(self, encoding: DatasetEncoding, worker_count: int | None = None) -> ChainCheckpoint | None:
        # A state is valid only for the same features in the same order.
        tables, name = (field.table.to_pandas() for field in encoding.encoder.fields), "the columns' encoding"
        checksums = [int(pd.util.hash_pandas_object(table).sum()) % 2**64 for table in tables]
        if name in self.saved_fingerprint:  # pandas 1.5 sums the hashes as signed integers.
            self.saved_fingerprint[name] = [checksum % 2**64 for checksum in self.saved_fingerprint[name]]
        self.extend_fingerprint(
            {"engine": "c2c" if worker_count else "local", "numWorkers": worker_count, name: checksums}
        )
        saved = self.load()
        if saved is None:
            return None
        checkpoint = deserialize_checkpoint(saved.attributes, saved.tables)
        log.info("resuming after iteration %d", len(checkpoint.history))
        return checkpoint

    def save_chain(self, checkpoint: ChainCheckpoint) -> None:
        self.save(*serialize_checkpoint(checkpoint))
