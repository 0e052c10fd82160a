"""The job `train-recommender`."""

from typing import Any

from sparkfm.algorithms.mf.graph import ITEM, USER
from sparkfm.cli.pair_training import PairTrainingJob
from sparkfm.estimators.graph.estimator import GraphRecommender
from sparkfm.evaluation.list_metrics import evaluate_recommender
from sparkfm.reporting.report import Report
from sparkfm.spark.frames import Table


class TrainRecommender(PairTrainingJob):
    """Train a GraphRecommender on clicks, purchases, plays or star ratings."""

    name = "train-recommender"
    estimator_class = GraphRecommender
    spark_params = ("numBlocks",)

    def read_split(self) -> tuple[Table, Table | None]:
        self.validate_flags()
        self.load_comparison_model(("GraphRecommenderModel", "MatrixFactorizationModel"))
        train, test = self.split_rows(None, is_rating_optional=self.options.minRating is None)
        if test is not None:  # The ranking metrics leave out the repeated pairs by themselves.
            self.validate_comparison(train, test, self.drop_repeated_rows(train, test))
        return train, test

    def evaluate_model(self, model: Any, train: Table, test: Table | None, report: Report) -> dict[str, Any]:
        evaluation, factors = evaluate_recommender(model, train, test, self.comparison_model), model.factors
        report.add_sample_lists(evaluation.sample_lists)
        metrics = evaluation.metrics | ({} if test is None else {"repeatedTestRows": self.repeated_row_count})
        metrics |= {"trainRows": factors.row_count, "users": factors.sizes[USER], "items": factors.sizes[ITEM]}
        return metrics | {"engine": factors.engine_name, "chosenParams": model.chosenParams}
