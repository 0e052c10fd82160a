# python jobs/train_fm.py --config conf/train_fm.yaml
input: data/clicks.csv
output: out/train-fm
holdout: 0.2
label-col: label
input-cols: [site, ad, device, price]
