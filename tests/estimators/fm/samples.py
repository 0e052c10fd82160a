"""Small data sets whose labels depend on feature interactions."""

import numpy as np
import pandas as pd
from pyspark.ml.functions import vector_to_array
from sklearn.metrics import log_loss

COLUMNS = ["site", "device", "price"]
QUICK = {"stepSize": 0.3, "lambdaW": 3.0, "lambdaV": 3.0, "maxIter": 4}


def clicks(rows, seed=0, sites=12):
    """`truth` is the probability that made `label`, and `amount` its log odds with noise."""
    random, model_rng = np.random.default_rng(seed), np.random.default_rng(99)
    site, device, price = (random.integers(sites, size=rows), random.integers(4, size=rows), random.normal(size=rows))
    log_odds = 2.5 * model_rng.choice([-1, 1], sites)[site] * np.array([-1, 1, -1, 1])[device] + 0.7 * price
    truth = 1 / (1 + np.exp(-log_odds))
    return pd.DataFrame(
        {
            "row": np.arange(rows),
            "site": np.char.add("s", site.astype(str)),
            "device": np.char.add("d", device.astype(str)),
            "price": 1000 + 100 * price,
            "label": (random.random(rows) < truth).astype(int),
            "amount": 5e6 + 1e5 * (log_odds + 0.5 * random.normal(size=rows)),
            "truth": truth,
        }
    )


def collect_probabilities(model, frame):
    scored = model.transform(frame).select("row", vector_to_array("probability")[1].alias("p"))
    return np.array([row.p for row in sorted(scored.collect())])


def compute_excess_loss(model, table):
    """Return the log loss above that of the true probabilities. A linear model has about 0.25."""
    return log_loss(table.label > 0, model.toLocal().probability(table)) - log_loss(table.label > 0, table.truth)


def make_tagged_ratings(row_count):
    """Return noisy labels for users and long-tailed items. `tag` is a list of one to five tags of the item."""
    random, item_count = np.random.default_rng(0), row_count // 2
    user, item = random.integers(300, size=row_count), (item_count * random.random(row_count) ** 3).astype(int)
    log_odds = random.normal(size=300)[user] + 0.7 * random.normal(size=item_count)[item]
    tags = [
        random.choice(list("abcdefghijkl"), size, replace=False).tolist() for size in random.integers(1, 6, item_count)
    ]
    return pd.DataFrame(
        {
            "row": np.arange(row_count),
            "user": user.astype(str),
            "item": item.astype(str),
            "tag": [tags[index] for index in item],
            "label": (random.logistic(size=row_count) < log_odds).astype(int),
        }
    )


def make_class_rows(row_count, seed=0):
    """Return three classes that depend on the interaction of `a` and `b`. `truth` has their probabilities."""
    random = np.random.default_rng(seed)
    a, b = random.integers(6, size=row_count), random.integers(3, size=row_count)
    truth = np.where((a + b)[:, None] % 3 == np.arange(3), 0.8, 0.1)
    labels = np.array(["blue", "green", "red"])[(truth.cumsum(axis=1) < random.random((row_count, 1))).sum(axis=1)]
    return pd.DataFrame({"a": a.astype(str), "b": b.astype(str), "label": labels, "truth": list(truth)})
