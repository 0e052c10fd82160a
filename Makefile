SHELL := /bin/bash
PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: run test test-local test-connect test-cluster test-system test-end-to-end test-spark35 api lint bench
READY := $(VENV)/.ready

run: $(READY)
	spark-submit jobs/train_mf.py --config conf/train_mf.yaml

# Work stealing keeps neighboring tests, which share fixtures, in one process, and leaves no process idle at the end.
PYTEST := OPENBLAS_NUM_THREADS=1 pytest -q
PARALLEL := -n 2 --dist worksteal

# A process has one Spark session, so the cluster and Connect tests run separately. They mostly wait for
# JVMs to start, so they run concurrently with other tests.
CONCURRENTLY := $(MAKE) -j2 --output-sync --keep-going
test: $(READY)
	$(CONCURRENTLY) test-local test-connect

test-local: $(READY)
	$(PYTEST) $(PARALLEL) --ignore tests/cluster --ignore tests/connect --ignore tests/system

test-connect test-cluster: test-%: $(READY)
	$(PYTEST) tests/$*

# Tests with several processes: killed executors and drivers, wheels, a standalone cluster, S3, and other hosts' packages.
HOSTS := $(patsubst %,.venv-%/.ready,airflow airflow-oldest client databricks)
test-system: $(READY) $(HOSTS)
	$(CONCURRENTLY) test-end-to-end test-cluster

test-end-to-end: $(READY) $(HOSTS)
	$(PYTEST) $(PARALLEL) tests/system

# The code that depends on the version of Spark, pandas or Arrow: transport, conversion, saving and each engine.
SPARK35_TESTS ?= tests/spark tests/engines tests/data/test_paths.py \
	tests/estimators/test_formats.py tests/estimators/test_in_memory.py tests/estimators/mf/test_mf_persistence.py \
	tests/estimators/mf/test_mf_recommend.py tests/estimators/mf/test_c2c.py tests/cli/test_mf_jobs.py \
	tests/estimators/graph
test-spark35: .venv-spark35/.ready
	PATH="$(abspath .venv-spark35)/bin:$$PATH" $(PYTEST) $(PARALLEL) $(SPARK35_TESTS)

# Regenerates sparkfm/__init__.pyi and docs/api.md from the Params and docstrings.
api: $(READY)
	python -m scripts.generate_api

lint: $(READY)
	ruff check .
	ruff format --check .
	mypy
	lint-imports

# libmf is built from source, and needs these flags to enable its SIMD code.
NATIVE := -O3 -march=native -DUSEAVX -DUSEOMP -fopenmp
bench: $(READY)
	CFLAGS='$(NATIVE)' CXXFLAGS='$(NATIVE)' LDFLAGS=-fopenmp pip install -q --no-cache-dir -e '.[bench]'
	python -m benchmarks.$(or $(RUN),mf)

$(READY): setup.cfg
	test -d $(VENV) || $(PYTHON) -m venv $(VENV)
	pip install -q -e '.[dev]'
	touch $@

.venv-%/.ready: tests/system/%-requirements.txt setup.cfg
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install -q --no-compile -r $<
	touch $@

.venv-spark35/.ready: setup.cfg tests/oldest-requirements.txt
	$(PYTHON) -m venv .venv-spark35
	.venv-spark35/bin/pip install -q -r tests/oldest-requirements.txt -e .
	touch $@
