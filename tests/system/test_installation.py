import subprocess
import sys
from contextlib import ExitStack

from tests.system.processes import ROOT, SAMPLE, TRAIN_MF, find_free_port, read_metrics, run_command, start_process


def test_read_only_installation_compiles_kernels_once(tmp_path):
    site = tmp_path / "site"
    run_command(
        sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--target", site, f"git+{ROOT.as_uri()}"
    )
    for package in site.rglob("__init__.py"):
        (package.parent / "__pycache__").touch()  # Permissions would not stop root.
    command = site / "bin" / "sparkfm", "train-mf", "--input", SAMPLE, "--holdout", 0.1, "--overwrite"
    options = {
        "cwd": tmp_path,
        "PYTHONPATH": str(site),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "NUMBA_DEBUG_CACHE": "1",
    }
    first, second = run_command(*command, **options), run_command(*command, **options)
    assert f"data saved to '{tmp_path / 'cache'}" in first
    assert "data loaded" in second and "data saved" not in second
    assert read_metrics(tmp_path / "out" / "train-mf")["rmse"] < 0.5


def test_wheel_archive_runs_on_standalone_workers(tmp_path, monkeypatch):
    monkeypatch.delenv("PYSPARK_PYTHON")
    run_command("git", "clone", ROOT, tmp_path / "clone")
    run_command(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, tmp_path / "clone")
    run_command(sys.executable, "-m", "venv", tmp_path / "env")
    run_command(tmp_path / "env/bin/pip", "install", "--no-compile", *tmp_path.glob("*.whl"))
    assert list(tmp_path.glob("env/lib/*/site-packages/sparkfm/__init__.pyi"))
    run_command("tar", "-I", "gzip -1", "-cf", "env.tar.gz", "-C", "env", ".", cwd=tmp_path)
    port = find_free_port()
    master = f"spark://127.0.0.1:{port}"
    with ExitStack() as cluster:
        for class_name, *flags in (
            ("master.Master", "--port", port),
            *(
                ("worker.Worker", master, "--cores", 1, "--memory", "1g", "--work-dir", tmp_path / name)
                for name in "ab"
            ),
        ):
            command = (
                "spark-class",
                f"org.apache.spark.deploy.{class_name}",
                "--host",
                "127.0.0.1",
                "--webui-port",
                find_free_port(),
                *flags,
            )
            cluster.enter_context(start_process(*command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        config = {
            "pyspark.python": "./env/bin/python",
            "pyspark.driver.python": "env/bin/python",
            "cores.max": 2,
            "scheduler.minRegisteredResourcesRatio": 1,
        }
        config_flags = [argument for name, value in config.items() for argument in ("--conf", f"spark.{name}={value}")]
        job = TRAIN_MF, "--engine", "blocks", "--holdout", 0.1, "--max-iter", 6
        run_command(
            "spark-submit", "--master", master, "--archives", "env.tar.gz#env", *config_flags, *job, cwd=tmp_path
        )
    assert read_metrics(tmp_path / "out" / "train-mf")["rmse"] < 0.55
    for worker in "ab":  # Each ran the kernels from its unpacked copy of the archive.
        assert list(
            (tmp_path / worker).glob("app-*/*/env/lib/*/site-packages/sparkfm/kernels/mf/__pycache__/ridge*.nbi")
        )


def test_graphframes_jar_is_fetched_by_job_and_named_by_library(tmp_path):
    output = run_command(
        "spark-submit", TRAIN_MF, "--engine", "graphframes", "--rank", 128, "--max-iter", 1, "--output", tmp_path / "gf"
    )
    assert read_metrics(tmp_path / "gf")["solver"] == "gd" and " INFO " not in output
    program = """
from pyspark.sql import SparkSession
from sparkfm import MatrixFactorization
rows = SparkSession.builder.getOrCreate().sql("SELECT 1 AS user, 1 AS item, 1 AS rating")
MatrixFactorization(engine="graphframes").fit(rows)"""
    assert "--packages io.graphframes:graphframes-spark" in run_command(
        sys.executable, "-c", program, code=1, cwd=tmp_path
    )


def test_job_reports_bad_input_without_stack_trace(tmp_path):
    output = run_command("spark-submit", TRAIN_MF, "--input", "missing.csv", code=2, cwd=tmp_path)
    assert "error: There is no file" in output and "Traceback" not in output and "\tat " not in output


def test_job_with_local_master_starts_no_session(tmp_path):
    event_log = ("--conf", "spark.eventLog.enabled=true", "--conf", f"spark.eventLog.dir={tmp_path}")
    run_command("spark-submit", "--master", "local[2]", *event_log, TRAIN_MF, "--holdout", 0.1, cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert read_metrics(tmp_path / "out" / "train-mf")["rmse"] < 0.5
