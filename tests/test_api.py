"""The exports, the type stub and the API reference."""

import pydoc
import re
import subprocess
import sys

import pytest

import sparkfm
from scripts import generate_api
from sparkfm.data import resources

# mypy must report an error on exactly the lines that end in an error code.
SAMPLE_PROGRAM = """
import pandas as pd
from pyspark.ml import Pipeline
from typing_extensions import assert_type
import sparkfm
from sparkfm import MatrixFactorization, MatrixFactorizationModel, RankingEvaluator, serving

rows = pd.DataFrame()
MatrixFactorization(rnak=3)  # call-arg
MatrixFactorization(rank="x")  # arg-type
MatrixFactorization().setRank("x")  # arg-type
MatrixFactorization().setParams(rnak=3)  # call-arg
sparkfm.FMClassifier(inputCols="site")  # arg-type
RankingEvaluator(kk=1)  # call-arg
sparkfm.MatrixFactorisation  # attr-defined
model = MatrixFactorization(rank=3, regParam=1).setRank(4).fit(rows)
assert_type(model, MatrixFactorizationModel)
assert_type(model.foldIn(model.userFactors).getRank(), int)
assert_type(MatrixFactorizationModel.load("path").getMaxIter(), int | None)
assert_type(model.toLocal(), serving.Recommender)
assert_type(sparkfm.FMClassifier().fit(rows), sparkfm.FMClassifierModel)
assert_type(sparkfm.FMRegressor().fit(rows), sparkfm.FMRegressorModel)
assert_type(sparkfm.SignPredictor().fit(rows), sparkfm.SignPredictorModel)
assert_type(RankingEvaluator(k=5).getK(), int)
assert_type(sparkfm.__version__, str)
Pipeline(stages=[MatrixFactorization(), model])
"""


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=generate_api.ROOT, capture_output=True, text=True)


def test_stub_is_current():
    assert generate_api.STUB_PATH.read_text() == generate_api.generate_stub(), "Run `make api`."


def test_reference_is_current():
    assert generate_api.REFERENCE_PATH.read_text() == generate_api.generate_reference(), "Run `make api`."


def test_stub_makes_mypy_reject_only_invalid_calls(tmp_path):
    (tmp_path / "sample.py").write_text(SAMPLE_PROGRAM)
    output = run_python("-m", "mypy", tmp_path / "sample.py").stdout
    errors = re.findall(r"sample.py:(\d+): error: .*\[([\w-]+)\]$", output, re.MULTILINE)
    lines = enumerate(SAMPLE_PROGRAM.split("\n"), 1)
    assert errors == [(str(number), line.rpartition("# ")[2]) for number, line in lines if "# " in line], output


def test_help_lists_params():
    assert re.search(r"Args:.*rank: [^\n]*\(default: 32\)", pydoc.render_doc(sparkfm.MatrixFactorization), re.DOTALL)


def test_local_exports_import_without_pyspark():
    program = "import sys; sys.modules['pyspark'] = None; "
    result = run_python("-c", program + "from sparkfm import DataLostError, InputError, read_libsvm, serving")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(("cpu_limit", "numba_limit"), [(1, 64), (64, 1)])
def test_thread_count_respects_lower_limit(monkeypatch, cpu_limit, numba_limit):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", str(cpu_limit))
    monkeypatch.setattr(resources.numba.config, "NUMBA_NUM_THREADS", numba_limit)
    assert resources.get_thread_count() == 1
