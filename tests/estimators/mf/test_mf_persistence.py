import json
import math
import shutil

import pytest
from chispa import assert_df_equality
from pyspark.sql import functions as F

from sparkfm import InputError, MatrixFactorization, MatrixFactorizationModel, serving
from sparkfm.algorithms.mf.training_loop import TrainingLoop
from sparkfm.estimators import persistence
from sparkfm.estimators.checkpoint import TrainingCheckpoint
from tests.mf_support import assert_same_model
from tests.support import get_cached_rdd_ids


@pytest.fixture(scope="module")
def original(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model [1]"
    model.save(str(path))
    return path


@pytest.fixture
def saved(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model", ignore=shutil.ignore_patterns(".*.crc"))


def test_load_restores_the_model(model, original, test):
    loaded = MatrixFactorizationModel.load(str(original))
    assert_df_equality(loaded.transform(test), model.transform(test), ignore_row_order=True)
    assert loaded.history.equals(model.history) and loaded.getRank() == 6 and loaded.uid == model.uid


def test_load_reads_all_parts_of_a_table(model, tmp_path, monkeypatch):
    monkeypatch.setattr("sparkfm.data.model_store._PART_BYTES", 2000)
    model.save(str(tmp_path / "model"))
    assert len(list(tmp_path.glob("model/data-*/userFactors/part-*"))) > 2
    assert_same_model(MatrixFactorizationModel.load(str(tmp_path / "model")), model, 0)


def test_save_overwrites_only_a_model_and_only_on_request(saved, tmp_path):
    loaded = MatrixFactorizationModel.load(str(saved)).setColdStartStrategy("drop")
    with pytest.raises(InputError, match="already exists"):
        loaded.save(str(saved))
    loaded.write().overwrite().save(str(saved))
    again = MatrixFactorizationModel.load(str(saved))
    assert_same_model(again, loaded, 0)
    assert again.getColdStartStrategy() == "drop" and len(list(saved.glob("data-*"))) == 1
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(InputError, match="other than a sparkfm model"):
        loaded.write().overwrite().save(str(tmp_path))


def test_failed_save_preserves_the_previous_model(model, saved):
    broken = MatrixFactorizationModel.load(str(saved))
    broken.factors.tables[1] = broken.factors.get_frame(1).withColumn("degree", F.raise_error("disk full").cast("long"))
    with pytest.raises(Exception, match="disk full"):
        broken.write().overwrite().save(str(saved))
    assert_same_model(MatrixFactorizationModel.load(str(saved)), model, 0)


def test_load_large_model_survives_saves_to_its_path(spark, model, saved, test, monkeypatch):
    monkeypatch.setattr(persistence, "can_broadcast_values", lambda *_: False)
    session = spark.newSession()
    session.conf.set("spark.sql.files.ignoreMissingFiles", "true")
    loaded = MatrixFactorizationModel.read().session(session).load(str(saved))
    assert not loaded.factors.is_in_driver(0)
    for _ in range(2):
        loaded.write().overwrite().save(str(saved))
    assert_same_model(loaded, model, 0)
    assert_same_model(MatrixFactorizationModel.read().load(str(saved)), model, 0)


def test_load_large_model_rereads_lost_blocks_or_raises(spark, model, saved, monkeypatch):
    monkeypatch.setattr(persistence, "can_broadcast_values", lambda *_: False)
    session, cached_before = spark.newSession(), get_cached_rdd_ids(spark)
    session.conf.set("spark.sql.files.ignoreMissingFiles", "true")
    loaded = MatrixFactorizationModel.read().session(session).load(str(saved))
    for rdd_id in get_cached_rdd_ids(spark) - cached_before:
        spark.sparkContext._jsc.getPersistentRDDs()[rdd_id].unpersist(True)
    assert loaded.userFactors.count() == model.userFactors.count()
    model.write().overwrite().save(str(saved))
    with pytest.raises(Exception, match=r"FileNotFound|FILE_NOT_EXIST"):
        loaded.userFactors.collect()


def test_checkpoint_stores_non_finite_values_as_strict_json(spark, tmp_path):
    attributes = {"history": [{"validationLoss": math.nan}], "best": -math.inf}
    TrainingCheckpoint(attributes).save(str(tmp_path))
    (entry,) = tmp_path.glob("metadata/part-*")
    json.loads(entry.read_text(), parse_constant=pytest.fail)
    assert repr(TrainingCheckpoint.load(str(tmp_path)).attributes) == repr(attributes)


def find_largest_file(directory, pattern):
    return max(directory.glob(pattern), key=lambda path: path.stat().st_size)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize("load", [MatrixFactorizationModel.load, serving.load])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda directory: truncate_file(find_largest_file(directory, "data-*/userFactors/part-*")), "damaged"),
        (lambda directory: find_largest_file(directory, "data-*/itemFactors/part-*").unlink(), "damaged"),
        (lambda directory: truncate_file(find_largest_file(directory, "metadata/part-*")), "damaged"),
        (
            lambda directory: (directory / "metadata" / "part-9").write_text('{"sparkfmFormat": 99}'),
            "format 99.*Upgrade",
        ),
        (lambda directory: shutil.rmtree(directory), "no saved sparkfm model"),
    ],
)
def test_load_reports_a_corrupt_model(saved, load, damage, message):
    damage(saved)
    with pytest.raises(InputError, match=message):
        load(str(saved))


class Interrupted(Exception):
    pass


def interrupt_fit(monkeypatch, estimator, rows, after):
    iterate = TrainingLoop._run_iteration

    def fail_iteration(loop, progress):
        if len(progress.history) == after:
            raise Interrupted
        return iterate(loop, progress)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(TrainingLoop, "_run_iteration", fail_iteration)
        estimator.fit(rows)


@pytest.mark.parametrize(
    "params", [{"restarts": 2}, {"engine": "blocks", "solver": "gd", "validationIndicatorCol": "v"}], ids=str
)
def test_interrupted_fit_resumes_to_the_same_model(monkeypatch, caplog, train, tmp_path, params):
    rows, plain = (
        train.withColumn("v", F.expr("(user + item) % 9 = 0")),
        MatrixFactorization(rank=6, maxIter=5, **params),
    )
    estimator = plain.copy().setParams(checkpointDir=str(tmp_path / "state"), checkpointInterval=3)
    interrupt_fit(monkeypatch, estimator, rows, after=9 if "restarts" in params else 4)
    with pytest.raises(InputError, match="another fit: seed changed"):
        estimator.copy().setSeed(1).fit(rows)
    with pytest.raises(InputError, match="another fit: the data changed"):
        estimator.fit(rows.where("user > 0"))
    with caplog.at_level("INFO", "sparkfm"):
        resumed = estimator.fit(rows)
    assert "resuming after iteration 3" in caplog.text and caplog.text.count("loss") == 2
    assert_same_model(resumed, plain.setEngine("local").fit(rows))
    estimator.setParams(seed=1, maxIter=1).fit(rows)  # A finished fit frees the folder.
