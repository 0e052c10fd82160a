"""spark-submit jobs/train_fm.py --help"""

from sparkfm.cli.main import run_script

if __name__ == "__main__":
    run_script("train-fm", globals().get("__file__"))
