# Databricks notebook source
# MAGIC %md
# MAGIC # From a table of ratings to recommendations
# MAGIC Needs the sparkfm wheel as a library. It uses DataFrames alone, so it suits serverless, standard and
# MAGIC dedicated compute.

# COMMAND ----------

import tempfile

import matplotlib.pyplot as plt
import mlflow
from pyspark.sql import functions as F

import sparkfm.serving.mlflow
from sparkfm import GraphRecommender, MatrixFactorization, RankingEvaluator
from sparkfm.estimators.holdout import split_at_random

WIDGETS = {
    "ratings_table": "main.default.ratings",
    "user_column": "user",
    "item_column": "item",
    "rating_column": "rating",
    "time_column": "",
    "model_path": "/Volumes/main/default/models/sparkfm",
    "output_table": "main.default.sparkfm_recommendations",
    "overwrite": "false",
}
for name, default in WIDGETS.items():
    dbutils.widgets.text(name, default)
given = {name: dbutils.widgets.get(name) for name in WIDGETS}
overwrite = given["overwrite"].lower() == "true"

# COMMAND ----------

# MAGIC %md ## Train on 90% of the ratings, and test on the rest

# COMMAND ----------

raw = spark.table(given["ratings_table"])
time_name = "time" if given["time_column"] else None
roles = filter(None, ("user", "item", "rating", time_name))
ratings = raw.select([raw[given[f"{role}_column"]].alias(role) for role in roles])
train, test = split_at_random(ratings, 0.1, ["user", "item"])

estimator = MatrixFactorization(rank=32)
candidate = estimator.fit(train)
scored = candidate.transform(test)
errors = scored.select(
    F.sqrt(F.mean((F.col("prediction") - F.col("rating")) ** 2)).alias("rmse"),
    F.stddev_pop("rating").alias("baselineRmse"),
)
metrics = errors.first().asDict()
if metrics["rmse"] > metrics["baselineRmse"]:
    raise ValueError(f"The model is worse than predicting the mean, so nothing is published: {metrics}")

# The rating model predicts how much a user likes an item. The recommender makes the lists.
list_estimator = GraphRecommender(timeCol=time_name)
list_candidate = list_estimator.fit(train)
evaluator = RankingEvaluator(k=10, minRating=list_candidate.chosenParams["minRating"])
metrics |= evaluator.evaluateModel(list_candidate, test)
metrics["baselineNdcg"] = evaluator.evaluatePopular(list_candidate, test)["ndcg"]

# COMMAND ----------

figure, (learning, calibration) = plt.subplots(1, 2, figsize=(10, 3.5), layout="constrained")
candidate.history.plot(x="iteration", y="loss", ax=learning, title="Learning curve")
by_rating = scored.groupBy(F.round("prediction", 1)).agg(
    F.mean("prediction").alias("predicted"), F.mean("rating").alias("observed")
)
by_rating.toPandas().plot.scatter(x="predicted", y="observed", ax=calibration, title="Calibration")
display(figure)

# COMMAND ----------

# MAGIC %md ## Refit on everything, save, and log to MLflow

# COMMAND ----------

model, recommender = estimator.fit(ratings), list_estimator.fit(ratings)
model_path = given["model_path"].rstrip("/")
for fitted, path in ((model, model_path), (recommender, f"{model_path}-recommender")):
    (fitted.write().overwrite() if overwrite else fitted.write()).save(path)

with mlflow.start_run(), tempfile.TemporaryDirectory() as directory:
    mlflow.log_param("rank", estimator.getRank())
    mlflow.log_metrics(metrics)
    mlflow.log_figure(figure, "training.png")
    model.toLocal().save(f"{directory}/model")
    logged = sparkfm.serving.mlflow.log_model(f"{directory}/model")
    recommender.toLocal().save(f"{directory}/recommender")
    logged_recommender = sparkfm.serving.mlflow.log_model(f"{directory}/recommender", "recommender")

# COMMAND ----------

# MAGIC %md ## Ten unseen items for every user

# COMMAND ----------

lists = recommender.recommendForAllUsers(10)
lists.write.mode("overwrite" if overwrite else "error").saveAsTable(given["output_table"])
display(spark.table(given["output_table"]).limit(20))
