"""spark-submit jobs/train_recommender.py --help"""

from sparkfm.cli.main import run_script

if __name__ == "__main__":
    run_script("train-recommender", globals().get("__file__"))
