# spark-submit jobs/predict.py --config conf/predict.yaml
model: out/train-fm
input: data/clicks.csv
output: out/predict
overwrite: true
format: csv
