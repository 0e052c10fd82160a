import re
import shutil
import subprocess
import sys
from importlib.metadata import packages_distributions

import pandas as pd
import pytest

from sparkfm import FMClassifier, MatrixFactorization, serving
from tests.mf_support import make_low_rank_ratings

pyfunc = pytest.importorskip("mlflow.pyfunc", reason="the mlflow extra is not installed")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("mf")
    MatrixFactorization(rank=2, maxIter=2).fit(make_low_rank_ratings()).toLocal().save(path)
    return path


@pytest.mark.parametrize("name", ["pip_requirements", "extra_pip_requirements"])
def test_save_model_takes_requirements(saved, tmp_path, name):
    from sparkfm.serving.mlflow import save_model

    save_model(saved, tmp_path / "model", **{name: ["NumPy>=1", "pytest"]})
    lines = (tmp_path / "model" / "requirements.txt").read_text().lower().splitlines()
    assert [line for line in lines if line.startswith(("numpy", "pytest"))] == ["numpy>=1", "pytest"]
    assert any(line.startswith("numba==") for line in lines) == (name == "extra_pip_requirements")


def test_save_model_requires_every_package_that_serving_imports(saved, tmp_path):
    from sparkfm.serving.mlflow import save_model

    save_model(saved, tmp_path / "model")
    package = tmp_path / "model" / "code" / "sparkfm"
    paths = [path for name in ("serving", "algorithms", "data", "kernels") for path in (package / name).rglob("*.py")]
    modules = {name for path in paths for name in re.findall(r"(?m)^(?:from|import) (\w+)", path.read_text())}
    modules -= {*sys.stdlib_module_names, "sparkfm", "mlflow", "llvmlite"}  # Numba requires llvmlite.
    distributions = packages_distributions()
    expected = {distributions[name][0].lower().replace("_", "-") for name in modules}
    lines = (tmp_path / "model" / "requirements.txt").read_text().splitlines()
    assert "numba" in expected and not expected - {line.partition("==")[0] for line in lines}


def test_save_model_omits_other_files_of_job_output(saved, tmp_path):
    from sparkfm.serving.mlflow import save_model

    shutil.copytree(saved, tmp_path / "output" / "model")
    (tmp_path / "output" / "_bad_rows").mkdir()
    (tmp_path / "output" / "_bad_rows" / "part-00000.json").write_text('{"text": "alice@example.com,7"}')
    save_model(tmp_path / "output", tmp_path / "model")
    assert not list((tmp_path / "model").rglob("_bad_rows"))
    actual = pyfunc.load_model(str(tmp_path / "model")).predict(pd.DataFrame({"user": [1], "item": [2]}))
    assert actual["prediction"].tolist() == serving.load(saved).predict(1, 2).tolist()


def test_predict_uses_default_k_for_rows_that_omit_it(saved, tmp_path):
    from sparkfm.serving.mlflow import save_model

    save_model(saved, tmp_path / "model")
    actual = pyfunc.load_model(str(tmp_path / "model")).predict(pd.DataFrame([{"user": 1, "k": 2}, {"user": 2}]))
    assert list(map(len, actual["recommendations"])) == [2, 10]


def test_signature_passes_integers_nulls_and_vectors_to_the_model(tmp_path):
    from sparkfm.serving.mlflow import save_model

    rows = pd.DataFrame({"price": [0.5, 2, None], "site": ["a", None, "b"], "vector": [[1.0, 2], [0.0, 1], [3.0, 1]]})
    estimator = FMClassifier(inputCols=list(rows), maxIter=2)
    estimator.fit(pd.concat([rows.assign(label=["x", "y", "z"])] * 20)).toLocal().save(tmp_path / "saved")
    save_model(tmp_path / "saved", tmp_path / "model")
    loaded = pyfunc.load_model(str(tmp_path / "model"))
    assert loaded.metadata.signature.inputs.input_names() == list(rows)
    assert [str(column.type) for column in loaded.metadata.signature.outputs] == ["DataType.string", "Array(double)"]
    assert list(map(len, loaded.predict(rows)["probability"])) == [3, 3, 3]
    for inputs in (rows, rows.assign(price=[1, 2, 3])):
        assert (
            loaded.predict(inputs)["prediction"].tolist() == serving.load(tmp_path / "saved").predict(inputs).tolist()
        )


def test_serving_imports_no_dependency_of_the_jobs(saved):
    program = f"""
import sys
sys.modules.update(dict.fromkeys("pyspark py4j duckdb graphframes jinja2 leather tqdm yaml".split()))
from sparkfm import DataLostError, read_libsvm, serving
print(len(serving.load({str(saved)!r}).recommend(1, 3)))"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "3\n"
