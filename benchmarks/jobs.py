"""The jobs against their peers, in the same run: python -m benchmarks.jobs [train_mf_100k ...]

Without arguments, all of `CASES` run. `--smoke` uses tiny inputs, to check that the cases work.
"""

import argparse
import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import pandas as pd
import psutil
import pyarrow.csv

from benchmarks import mf_data, synthetic
from benchmarks.harness import PUBLIC_DATA_DIRECTORY, measure_time, print_table, start_spark

ROOT = Path(__file__).parents[1]
_PROLOGUE = """
import sys
from pyspark.sql import SparkSession
spark = SparkSession.builder.config("spark.log.level", "ERROR").getOrCreate()
"""
_MLLIB_TRAIN = """
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.recommendation import ALS
rows = spark.read.csv(sys.argv[1], header=True, inferSchema=True).cache()
is_test = "pmod(xxhash64(0L, string(userId), string(movieId)), 1000000) < 100000"  # The job's test rows.
train, test = rows.where(f"NOT ({is_test})"), rows.where(is_test)
model = ALS(userCol="userId", itemCol="movieId", coldStartStrategy="drop").fit(train)
print(RegressionEvaluator(labelCol="rating").evaluate(model.transform(test)))
model.write().overwrite().save(sys.argv[2])
"""
# MLlib cannot leave out seen items. This script filters them from longer lists, and so may return short ones.
_MLLIB_RECOMMEND = """
from pyspark.ml.recommendation import ALSModel
seen = spark.read.csv(sys.argv[1], header=True, inferSchema=True)
lists = ALSModel.load(sys.argv[2]).recommendForAllUsers(50).selectExpr("userId", "inline(recommendations)")
rank = "row_number() OVER (PARTITION BY userId ORDER BY rating DESC) AS rank"
rows = lists.join(seen, ["userId", "movieId"], "anti").selectExpr("*", rank).where("rank <= 10")
rows.write.parquet(sys.argv[3], mode="overwrite")
"""
_MLLIB_SIGNS = """
from pyspark.ml import Pipeline
from pyspark.ml.classification import FMClassifier
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import OneHotEncoder, VectorAssembler
edges = spark.read.csv(sys.argv[1], "src long, dst long, sign int").selectExpr("*", "int(sign > 0) AS label").cache()
train, test = edges.where("sign != 0").randomSplit([0.8, 0.2], 0)
encoder = OneHotEncoder(inputCols=["src", "dst"], outputCols=["a", "b"], handleInvalid="keep")
assembler = VectorAssembler(inputCols=["a", "b"], outputCol="features")
model = Pipeline(stages=[encoder, assembler, FMClassifier(stepSize=0.01)]).fit(train)
print(BinaryClassificationEvaluator().evaluate(model.transform(test)))
model.transform(edges.where("sign = 0")).select("src", "dst", "prediction").write.parquet(sys.argv[3], mode="overwrite")
model.write().overwrite().save(sys.argv[2])
"""


def submit_script(*arguments: object, **environment: str) -> tuple[str, float]:
    """Return the last line that a spark-submit prints, and its seconds."""
    command = [Path(sys.executable).with_name("spark-submit"), "--driver-memory", "4g", *map(str, arguments)]
    options = {"env": os.environ | environment, "check": True, "capture_output": True, "text": True}
    result, seconds = measure_time(lambda: subprocess.run(command, **options))
    return result.stdout.strip().rpartition("\n")[2], seconds


def submit_mllib(directory: Path, script: str, *arguments: object) -> tuple[str, float]:
    (directory / "mllib.py").write_text(_PROLOGUE + script)
    return submit_script(directory / "mllib.py", *arguments)


def submit_job(name: str, output: Path, *flags: object, **environment: str) -> float:
    return submit_script(ROOT / "jobs" / f"{name}.py", *flags, "--output", output, "--overwrite", **environment)[1]


def read_metric(output: Path, name: str) -> float:
    return json.loads((output / "metrics.json").read_text())[name]


def create_row(case: str, peer: str, peer_seconds: float, seconds: float, quality: str = "") -> dict:
    times = {"its seconds": peer_seconds, "sparkfm's seconds": seconds, "times faster": peer_seconds / seconds}
    return {"case": case, "peer": peer, **times, "quality: peer, sparkfm": quality}


def write_ratings(directory: Path, size: str, is_smoke: bool) -> Path:
    if size == "100k" and not is_smoke:
        return PUBLIC_DATA_DIRECTORY / "ml-latest-small" / "ratings.csv"
    table = synthetic.generate_ratings(*((20_000, 300, 200) if is_smoke else mf_data.SHAPES[size]))
    pyarrow.csv.write_csv(table.rename_columns(["userId", "movieId", "rating"]), directory / "ratings.csv")
    return directory / "ratings.csv"


def measure_train_mf(size: str, directory: Path, is_smoke: bool) -> list[dict]:
    """Whole processes, with default parameters on both sides. 100k adds the first run, and 1M `recommend.py`."""
    path, output = write_ratings(directory, size, is_smoke), directory / "sparkfm"
    run_job = partial(submit_job, "train_mf", output, "--input", path, "--holdout", 0.1)
    first_seconds = run_job()  # Fills the caches of kernels and of files.
    rmse, peer_seconds = submit_mllib(directory, _MLLIB_TRAIN, path, directory / "als")
    seconds = first_seconds if is_smoke else median(run_job() for _ in range(3))
    quality = f"RMSE {float(rmse):.4f}, {read_metric(output, 'knownRmse'):.4f}"
    rows = [create_row(f"train_mf.py, {size}", "MLlib", peer_seconds, seconds, quality)]
    if size == "100k":
        seconds = run_job(NUMBA_CACHE_DIR=str(directory / "empty"))
        rows.append(create_row("train_mf.py, 100k, first run", "MLlib", peer_seconds, seconds))
    if size == "1M":
        peer_seconds = submit_mllib(directory, _MLLIB_RECOMMEND, path, directory / "als", directory / "als-lists")[1]
        seconds = min(
            submit_job("recommend", directory / "lists", "--model", output, "--input", path) for _ in range(2)
        )
        rows.append(create_row("recommend.py, 1M", "MLlib", peer_seconds, seconds))
    return rows


def measure_train_fm(directory: Path, is_smoke: bool) -> list[dict]:
    """From a libsvm file to a saved model with xlearn's best log loss, in a started interpreter.

    The job also evaluates the model and writes its report. xlearn's time is that of its fit alone.
    """
    from benchmarks import fm_data, fm_xlearn
    from sparkfm.cli.arguments import format_flag
    from sparkfm.cli.commands.train_fm import TrainFM

    rows = []
    for name in ["epinions"] if is_smoke else fm_data.NAMES:
        result, estimator = fm_xlearn.compare_speed(name)
        flags = [f"{format_flag(p.name)}={estimator.get_value(p.name)}" for p in estimator.params if estimator.isSet(p)]
        flags += [f"--input={fm_data.Files.from_name(name).train}", f"--output={directory / name}", "--overwrite"]
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
            codes, seconds = zip(*(measure_time(partial(TrainFM().main, flags)) for _ in range(3)), strict=True)
        assert not any(codes), errors.getvalue()
        quality = f"log loss {result['its best loss']:.4f}, {result['our loss']:.4f}"
        rows.append(create_row(f"train_fm.py, {name}", "xlearn", result["xlearn"], median(seconds), quality))
    return rows


def measure_predict_signs(directory: Path, is_smoke: bool) -> list[dict]:
    """Whole processes on Epinions, with a tenth of the signs unknown. MLlib's FM has only the two ids."""
    source = ROOT / "data/signs.tsv" if is_smoke else PUBLIC_DATA_DIRECTORY / "epinions/soc-sign-epinions.txt.gz"
    edges, path = pd.read_csv(source, sep="\t", comment="#", names=["src", "dst", "sign"]), directory / "edges.csv"
    edges.assign(sign=edges["sign"].where(edges.index % 10 > 0, 0)).to_csv(path, header=False, index=False)
    submit_job("predict_signs", directory / "sparkfm")  # Fills the cache of kernels, on the sample.
    auc, peer_seconds = submit_mllib(directory, _MLLIB_SIGNS, path, directory / "fm", directory / "signs")
    seconds = submit_job("predict_signs", directory / "sparkfm", "--input", path, "--holdout", 0.2)
    quality = f"AUC {float(auc):.4f}, {read_metric(directory / 'sparkfm', 'auc'):.4f}"
    return [create_row("predict_signs.py, Epinions", "MLlib", peer_seconds, seconds, quality)]


def measure_cpu_time(work: Callable[[], object]) -> float:
    """Return the CPU seconds that this process, the JVM and the Python workers spend on `work`."""

    def sum_cpu_times() -> float:
        return sum(sum(p.cpu_times()[:4]) for p in [psutil.Process(), *psutil.Process().children(recursive=True)])

    start = sum_cpu_times()
    work()
    return sum_cpu_times() - start


def measure_csv_reading(directory: Path, is_smoke: bool) -> list[dict]:
    """10M ratings into a cached DataFrame, in a warm session. Spark's reader is given the schema."""
    from sparkfm.readers import ColumnSpec, ColumnType
    from sparkfm.readers import spark as spark_reader

    path, spark = str(write_ratings(directory, "10M", is_smoke)), start_spark()
    types = {"userId": ColumnType.ID, "movieId": ColumnType.ID, "rating": ColumnType.NUMBER}

    def read_plain() -> None:
        frame = spark.read.csv(path, "userId long, movieId long, rating double", header=True).cache()
        frame.count()
        frame.unpersist(blocking=True)

    def read_checked(through_hadoop: bool) -> None:
        source = spark_reader.open_spark_source(spark, path, list(types), reads_local_files=not through_hadoop)
        result = spark_reader.read_frame(spark, source, {name: ColumnSpec(name, t) for name, t in types.items()})
        result.cached.unpersist(blocking=True)

    def measure_best(work: Callable[[], None]) -> tuple[float, float]:
        return min(measure_time(partial(measure_cpu_time, work)) for _ in range(2))

    rows, (peer_cpu_seconds, peer_seconds) = [], measure_best(read_plain)
    for name, through_hadoop in (("a file: path", False), ("Hadoop's reader, as for HDFS", True)):
        cpu_seconds, seconds = measure_best(partial(read_checked, through_hadoop))
        rows.append(create_row(f"CSV in tasks, {name}", "spark.read.csv", peer_seconds, seconds))
        rows.append(create_row("the same, in CPU time", "spark.read.csv", peer_cpu_seconds, cpu_seconds))
    spark.stop()
    return rows


CASES = {
    "train_mf_100k": partial(measure_train_mf, "100k"),
    "train_mf_1m": partial(measure_train_mf, "1M"),
    "train_mf_10m": partial(measure_train_mf, "10M"),
    "train_fm": measure_train_fm,
    "predict_signs": measure_predict_signs,
    "read_csv": measure_csv_reading,  # Last, because it starts a JVM that lasts as long as this process.
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--smoke", action="store_true")
    options = parser.parse_args()
    os.environ["PYSPARK_PYTHON"] = sys.executable
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    for case in options.cases or CASES:
        with tempfile.TemporaryDirectory() as temporary_directory:
            print_table(CASES[case](Path(temporary_directory), options.smoke))
