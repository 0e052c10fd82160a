# spark-submit jobs/train_recommender.py --config conf/train_recommender.yaml
# Any flag of the job may stand here. Flags on the command line win.
input: data/ratings.csv
output: out/train-recommender
overwrite: true
holdout: 0.1
