"""spark-submit jobs/recommend.py --help"""

from sparkfm.cli.main import run_script

if __name__ == "__main__":
    run_script("recommend", globals().get("__file__"))
