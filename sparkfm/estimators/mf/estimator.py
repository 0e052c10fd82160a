"""MatrixFactorization."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from pyspark.ml import Estimator

from sparkfm.algorithms.mf.attributes import AttributeTable
from sparkfm.algorithms.mf.graph import ITEM, SIDE_NAMES, USER
from sparkfm.algorithms.mf.metadata import MLLIB_SOLVER
from sparkfm.algorithms.mf.training import FitConfig, create_metadata, create_training_loop
from sparkfm.algorithms.mf.training_loop import TrainingProgress
from sparkfm.engines.mf.cold_start import add_cold_vertices
from sparkfm.engines.mf.factor_tables import FactorTables
from sparkfm.engines.mf.loading import load_engine
from sparkfm.errors import InputError
from sparkfm.estimators.mf.attributes import load_attributes
from sparkfm.estimators.mf.c2c import C2C_ONLY_PARAMS, fit_c2c, is_c2c_requested
from sparkfm.estimators.mf.checkpoint import MFCheckpointStore
from sparkfm.estimators.mf.graph_frames import get_graph_ratings
from sparkfm.estimators.mf.input_schema import ColumnSpec, create_column_specs
from sparkfm.estimators.mf.model import MatrixFactorizationModel
from sparkfm.estimators.mf.params import FactorizationParams
from sparkfm.estimators.mf.ratings import Ratings
from sparkfm.estimators.mf.solver_config import create_fit_config, require_feasible_rank
from sparkfm.estimators.params import ValidatedParam
from sparkfm.estimators.persistence import Persistent
from sparkfm.kernels.threads import limit_blas_threads
from sparkfm.spark.local_frame import LocalFrame, is_local_table


class MatrixFactorization(Estimator[MatrixFactorizationModel], FactorizationParams, Persistent):
    """Learns a vector for every user and item from ratings or events.

    `fit` takes a DataFrame, a GraphFrame whose edges lead from users to items, or a pandas or Arrow table.
    """

    rank = ValidatedParam(int, 32, "latent factors for each user and item; with initialModel, its rank", min_value=1)
    initialModel = ValidatedParam(object, None, "an earlier MatrixFactorizationModel to start from")
    userFeatures = ValidatedParam(object, None, "a DataFrame or table with the user column; the others are attributes")
    itemFeatures = ValidatedParam(object, None, "a DataFrame or table with the item column; the others are attributes")

    def _fit(self, dataset: Any) -> MatrixFactorizationModel:
        if isinstance(previous := self.get_value("initialModel"), MatrixFactorizationModel) and not self.isSet("rank"):
            return self.copy().setParams(rank=previous.rank)._fit(dataset)
        require_feasible_rank(self.get_value("rank"))
        if hasattr(type(dataset), "edges"):
            dataset = get_graph_ratings(dataset, self.get_value("userCol"), self.get_value("itemCol"))
        initial, is_local = self._get_initial_factors(), is_local_table(dataset)
        if is_local:
            self.reject_spark_params(["numBlocks", *C2C_ONLY_PARAMS])
        id_types = (initial.get_id_type(USER), initial.get_id_type(ITEM)) if initial else (None, None)
        source = LocalFrame(dataset) if is_local else dataset
        specs = create_column_specs(source, self, id_types, has_validation=True)
        ratings, attributes = Ratings(source, specs, self.get_value("implicitPrefs")), self._load_attributes(specs)
        factors = fit_c2c(self, ratings) if is_c2c_requested(self) else self._fit_pregel(ratings, initial, attributes)
        if not is_local:
            factors.spark, factors.training_rows = dataset.sparkSession, ratings.table
        for side, table in enumerate(attributes):
            factors = add_cold_vertices(factors, side, table.rows, self.get_scratch_config()) if table else factors
        return self._copyValues(MatrixFactorizationModel._from_factors(factors))

    def _load_attributes(self, specs: list[ColumnSpec]) -> list[AttributeTable | None]:
        sources = [self.get_value(f"{name}Features") for name in SIDE_NAMES]
        if all(source is None for source in sources):
            return [None, None]
        if self.get_value("implicitPrefs"):
            raise InputError("userFeatures and itemFeatures need ratings. For events, use GraphRecommender.")
        if is_c2c_requested(self) or not replace(create_fit_config(self), max_iter=None).uses_features:
            raise InputError(
                "userFeatures and itemFeatures need solver='variational' with signed factors. Leave solver, "
                "regParam, stepSize and nonnegative unset, and use neither engine 'graphframes' nor 'c2c'."
            )
        return [
            None if source is None else load_attributes(source, side, spec.name, spec.data_type)
            for side, (source, spec) in enumerate(zip(sources, specs, strict=False))
        ]

    def _get_initial_factors(self) -> FactorTables | None:
        if (model := self.get_value("initialModel")) is None:
            return None
        if not isinstance(model, MatrixFactorizationModel):
            raise InputError(
                f"initialModel must be a model of sparkfm, not {model!r}. Use MatrixFactorizationModel.load, "
                "which also reads an ALSModel that MLlib has saved."
            )
        factors, space = model.factors, model.factors.metadata.space
        expected: dict[str, Any] = {"rank": space.rank}
        if factors.metadata.solver_name != MLLIB_SOLVER:
            expected |= {"implicitPrefs": space.implicit, "nonnegative": space.nonnegative}
        for name, value in expected.items():
            if self.get_value(name) != value:
                raise InputError(
                    f"initialModel has {name}={value}, and this fit {name}={self.get_value(name)}. "
                    "Use the same value, or unset initialModel."
                )
        return factors

    def _create_fit_config(self) -> FitConfig:
        return create_fit_config(self)

    @limit_blas_threads()
    def _fit_pregel(
        self, ratings: Ratings, initial: FactorTables | None, attributes: list[AttributeTable | None]
    ) -> FactorTables:
        config, checkpoints = replace(self._create_fit_config(), attributes=attributes), None
        if self.get_value("checkpointDir"):
            checkpoints = MFCheckpointStore(self, ratings.table, config)
            config = replace(config, allows_features=checkpoints.allows_features)
        request = self.create_engine_request(self.get_value("numBlocks"))
        engine_name, engine = load_engine(ratings.table, request, config.space)
        with closing(engine):
            ratings.validate_summary(engine.summary)
            loop, changed_fraction = create_training_loop(
                engine, config, *((initial.metadata, initial.tables) if initial else ())
            )
            if checkpoints:
                loop.after_iteration = partial(checkpoints.save_if_due, loop)
            progress = loop.run_iterations(checkpoints.restore_progress(loop) if checkpoints else TrainingProgress())
            tables = list(engine.get_factor_tables())
        if checkpoints:
            checkpoints.clear()
        metadata = create_metadata(loop, config, progress.best_state, changed_fraction)
        return FactorTables(
            tables, [stats.vertex_count for stats in progress.best_state.stats], metadata, progress.history, engine_name
        )

    def _serialize_state(self) -> tuple[dict[str, Any], dict[str, Any]]:
        for name in ("initialModel", "userFeatures", "itemFeatures"):
            if self.get_value(name) is not None:
                raise InputError(
                    f"An estimator cannot be saved with its {name}. Unset it, and save it separately. "
                    "Of a tuning result, save bestModel."
                )
        return {}, {}


class ALS(MatrixFactorization):
    """`MatrixFactorization` under MLlib's name. As there, `regParam` is relative to the ratings' own scale."""

    def _create_fit_config(self) -> FitConfig:
        return replace(super()._create_fit_config(), is_penalty_in_rating_units=True)
