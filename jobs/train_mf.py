"""spark-submit jobs/train_mf.py --help"""

from sparkfm.cli.main import run_script

if __name__ == "__main__":
    run_script("train-mf", globals().get("__file__"))
