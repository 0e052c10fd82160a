import subprocess

import numpy as np

from sparkfm import serving
from tests.system.processes import TRAIN_MF, run_command, start_process

PAUSE_BEFORE_PUBLISHING = f"""
import runpy, time
from sparkfm.cli import output

output._replace_directory = lambda *_: print("paused", flush=True) or time.sleep(600)
runpy.run_path({str(TRAIN_MF)!r}, run_name="__main__")
"""


def load_predictions(output):
    return serving.load(output / "model").predict(range(300), range(300))


def test_killed_job_preserves_output_and_resumes_to_same_model(tmp_path):
    output, job = tmp_path / "out", ("spark-submit", TRAIN_MF, "--max-iter", 9, "--tol", 0, "--overwrite")
    run_command(*job, "--output", tmp_path / "uninterrupted")
    run_command(*job, "--output", output, "--seed", 1)
    previous, resumable = (
        load_predictions(output),
        (*job, "--output", output, "--checkpoint-dir", tmp_path / "state", "--checkpoint-interval", 3),
    )

    (script := tmp_path / "pause.py").write_text(PAUSE_BEFORE_PUBLISHING)
    with start_process("spark-submit", script, *resumable[2:], stdout=subprocess.PIPE) as saving:
        assert any(line.startswith("paused") for line in saving.stdout)
    assert list(tmp_path.glob(".out.staging-*/model/data-*"))
    np.testing.assert_array_equal(load_predictions(output), previous)

    with start_process(*resumable, stdout=subprocess.PIPE) as training:
        assert any(line.startswith("iteration 6") for line in training.stdout)
    np.testing.assert_array_equal(load_predictions(output), previous)

    assert "resuming after iteration" in run_command(*resumable)
    np.testing.assert_array_equal(load_predictions(output), load_predictions(tmp_path / "uninterrupted"))
    assert not np.allclose(previous, load_predictions(output)) and not list(tmp_path.glob(".out.*"))
