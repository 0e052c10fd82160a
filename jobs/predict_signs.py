"""spark-submit jobs/predict_signs.py --help"""

from sparkfm.cli.main import run_script

if __name__ == "__main__":
    run_script("predict-signs", globals().get("__file__"))
