"""Models and job output on an S3-compatible server on loopback, through Hadoop's S3A and through pyarrow."""

import re
import subprocess
from pathlib import Path

import pyspark
import pytest

from tests.system.processes import ROOT, SAMPLE, find_free_port, run_command, start_process, wait_for_port

PROGRAM = """
import json, sys
import pyarrow.dataset, pyarrow.fs
from pyspark.sql import SparkSession
from sparkfm import MatrixFactorizationModel, serving
from sparkfm.cli.commands.recommend import Recommend
from sparkfm.cli.commands.train_mf import TrainMF
from sparkfm.spark.filesystem import HadoopPath

endpoint, sample = sys.argv[1:]
query = f"?endpoint_override={endpoint}&scheme=http&region=us-east-1"
store, _ = pyarrow.fs.FileSystem.from_uri(f"s3://bucket{query}&allow_bucket_creation=true")
store.create_dir("bucket")
pyarrow.fs.copy_files(sample, "bucket/ratings.csv", destination_filesystem=store)
spark = SparkSession.builder.getOrCreate()
renamed, rename = [], HadoopPath.rename
HadoopPath.rename = lambda source, target: (renamed.append(target.name), rename(source, target))

flags = ["--input=s3a://bucket/ratings.csv", "--overwrite"]
for size in (2, 3):
    assert TrainMF().main([*flags, f"--rank={size}", "--max-iter=3", "--output=s3a://bucket/my model"]) == 0
    paths = ["--model=s3a://bucket/my model", "--output=s3a://bucket/lists"]
    assert Recommend().main([*flags, *paths, f"--k={size}"]) == 0
assert not {"my model", "lists"} & set(renamed) and renamed[-1] == "_SUCCESS"
assert json.load(store.open_input_stream("bucket/my model/metrics.json"))["params"]["rank"] == 3
assert pyarrow.dataset.dataset("bucket/lists", filesystem=store).count_rows() == 1200

served = serving.load(f"s3a://bucket/my model{query}")
served.save(f"s3://bucket/copy{query}")
model = MatrixFactorizationModel.load("s3a://bucket/copy")
model.setColdStartStrategy("nan").write().overwrite().save("s3a://bucket/copy")
assert MatrixFactorizationModel.load("s3a://bucket/copy").getColdStartStrategy() == "nan"
assert serving.load(f"s3://bucket/copy{query}").recommend(1, 5) == served.recommend(1, 5)
for directory, count in (("bucket", 4), ("bucket/copy", 2), ("bucket/my model/model", 2)):
    entries = store.get_file_info(pyarrow.fs.FileSelector(directory))
    assert len(entries) == count, entries
"""


@pytest.fixture
def endpoint():
    port = find_free_port()
    command = ROOT / ".venv-client/bin/moto_server", "--host", "127.0.0.1", "--port", port
    with start_process(*command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        wait_for_port(port, server)
        yield f"127.0.0.1:{port}"


def test_jobs_and_models_work_on_s3_without_renaming_their_directory(endpoint, tmp_path):
    (hadoop_jar,) = Path(pyspark.__path__[0], "jars").glob("hadoop-client-api-*.jar")
    connector = "org.apache.hadoop:hadoop-aws:" + re.search(r"[\d.]+\d", hadoop_jar.name)[0]
    config = {
        "endpoint": f"http://{endpoint}",
        "endpoint.region": "us-east-1",
        "path.style.access": "true",
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        "access.key": "testing",
        "secret.key": "testing",
    }
    flags = [f"--conf=spark.hadoop.fs.s3a.{name}={value}" for name, value in config.items()]
    flags += ["--conf=spark.sql.shuffle.partitions=2", "--conf=spark.log.level=ERROR", f"--packages={connector}"]
    environment = {
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://{endpoint}",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    (tmp_path / "program.py").write_text(PROGRAM)
    output = run_command("spark-submit", *flags, "program.py", endpoint, SAMPLE, cwd=tmp_path, **environment)
    assert output.count("wrote s3a://bucket/") == 4
