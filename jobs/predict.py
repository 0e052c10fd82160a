"""spark-submit jobs/predict.py --help"""

from sparkfm.cli.main import run_script

if __name__ == "__main__":
    run_script("predict", globals().get("__file__"))
