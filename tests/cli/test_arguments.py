import pytest

from sparkfm.cli.arguments import parse_arguments
from sparkfm.cli.commands.recommend import Recommend
from sparkfm.cli.commands.train_fm import TrainFM
from sparkfm.cli.commands.train_mf import TrainMF


@pytest.mark.parametrize(
    ("job_class", "configuration", "arguments", "expected"),
    [
        (TrainMF, "holdout: 0.1\nholdout-by: time", ["--test", "t"], {"holdout": None, "holdout_by": "random"}),
        (TrainMF, "holdout: 0.1", ["--test-from=5"], {"holdout": None, "test_from": "5"}),
        (TrainMF, "test-from: 5", ["--holdout", "0.2"], {"holdout": 0.2, "test_from": None}),
        (TrainMF, "holdout: 0.1\nholdoutBy: time", ["--holdout=0.2"], {"holdout": 0.2, "holdout_by": "time"}),
        (TrainMF, "rank: many", ["--rank", "4"], {"rank": 4}),
        (TrainFM, "input-cols: [a, b]", ["--features-col", "x"], {"inputCols": None, "featuresCol": "x"}),
        (TrainFM, "features-col: x", ["--input-cols", "a"], {"inputCols": ["a"], "featuresCol": None}),
    ],
)
def test_parse_arguments_overrides_exclusive_entries(tmp_path, job_class, configuration, arguments, expected):
    (tmp_path / "job.yaml").write_text(configuration)
    options = parse_arguments(job_class().create_parser(), ["--config", str(tmp_path / "job.yaml"), *arguments])
    assert {name: getattr(options, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("job_class", "arguments", "expected"),
    [
        (TrainMF, ["--engine=local", "--rank=4"], False),
        (TrainMF, ["--engine=auto"], False),
        (TrainMF, ["--engine=blocks"], True),
        (TrainMF, ["--num-blocks=2"], True),
        (TrainMF, ["--checkpoint-dir=state"], True),
        (TrainMF, ["--input-format=table"], True),
        (TrainFM, ["--num-workers=2"], True),
        (TrainFM, ["--lambda-w=2", "--task=regression"], False),
        (Recommend, ["--format=table"], True),
    ],
)
def test_needs_session_follows_flags(job_class, arguments, expected):
    job = job_class()
    job.options = parse_arguments(job.create_parser(), arguments)
    assert job.needs_session() == expected
