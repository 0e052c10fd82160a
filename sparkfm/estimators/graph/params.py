"""The parameters of the graph recommender."""

from sparkfm.estimators.params import EstimatorParams, ValidatedParam


class GraphParams(EstimatorParams):
    userCol = ValidatedParam(str, "user", "column of user ids: strings or integers")
    itemCol = ValidatedParam(str, "item", "column of item ids: strings or integers")
    ratingCol = ValidatedParam(str, "rating", "column of stars or counts; with no such column, each row counts 1")
    timeCol = ValidatedParam(str, None, "column of timestamps, dates or numbers that order the events")
    minRating = ValidatedParam(
        float, None, "a row below it is seen, but not liked (default: 3.5 of 5 stars, 7 of 10; counts above 0)"
    )
    rank = ValidatedParam(
        int, None, "singular vectors (default: from the data and the memory)", min_value=2, max_value=4096
    )
    numNeighbors = ValidatedParam(
        int, None, "nearest items stored for each item (default: up to 200)", min_value=0, max_value=10_000
    )
    popularityPenalty = ValidatedParam(
        float,
        None,
        "scores are divided by the item's number of users to this power (default: from the data)",
        min_value=-4,
        max_value=4,
    )
    engine = ValidatedParam(
        str,
        "auto",
        "auto is local where the data fits the driver and that is faster, and otherwise blocks",
        choices=("auto", "local", "blocks", "dataframe"),
    )
    numBlocks = ValidatedParam(int, None, "blocks: partitions (default: from the data)", min_value=1, max_value=10_000)
    checkpointInterval = ValidatedParam(int, 1, "iterations between checkpoints; a fit has 5 or 6", min_value=1)
