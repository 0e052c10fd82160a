import pytest

from sparkfm import InputError, MatrixFactorization, MatrixFactorizationModel, serving
from sparkfm.estimators import persistence
from tests.mf_support import assert_same_model, make_low_rank_ratings


def test_save_replaces_model_of_another_writer_and_keeps_loaded_one(spark, tmp_path, monkeypatch):
    path, model = tmp_path / "a model [1] 50%", MatrixFactorization(rank=2, maxIter=2).fit(make_low_rank_ratings())
    model.toLocal().save(path)
    monkeypatch.setattr(persistence, "can_broadcast_values", lambda *_: False)
    loaded = MatrixFactorizationModel.load(path)
    with pytest.raises(InputError, match="already exists"):
        loaded.save(path)
    assert not loaded.factors.is_in_driver(0)
    for strategy in ("drop", "nan"):
        loaded.setColdStartStrategy(strategy).write().overwrite().save(path)
    assert_same_model(loaded, model, 0)
    assert MatrixFactorizationModel.load(path).getColdStartStrategy() == "nan"
    assert serving.load(path).recommend(1, 3) == model.toLocal().recommend(1, 3)
    assert len(list(path.glob("data-*/userFactors"))) == 2  # `loaded` still reads the first.
    with pytest.raises(InputError, match="other than a sparkfm model"):
        loaded.write().overwrite().save(tmp_path)
