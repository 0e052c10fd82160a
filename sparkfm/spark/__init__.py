"""What the engines and estimators need from Spark, across its versions and Connect."""
