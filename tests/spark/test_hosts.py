"""Decisions that depend on the cluster, given what it reports."""

from types import SimpleNamespace

import pytest

from sparkfm import InputError
from sparkfm.spark import graphframes_jar, resources
from sparkfm.spark.replicated_rdd import select_replica_count


@pytest.mark.parametrize(("hosts", "expected"), [("", 2), ("aaaa", 2), ("abc", 2), ("aab", 3), ("aaaabbbb", 5)])
def test_select_replica_count_exceeds_the_executors_of_any_host(hosts, expected):
    assert select_replica_count(list(hosts)) == expected


@pytest.mark.parametrize(
    ("conf", "expected"),
    [
        ({}, 2**40),
        ({"spark.submit.deployMode": "cluster", "spark.driver.memoryOverhead": "512"}, 2**29),
        ({"spark.submit.deployMode": "cluster", "spark.driver.memoryOverhead": "2GB"}, 2**31),
        ({"spark.kubernetes.submitInDriver": "true", "spark.kubernetes.memoryOverheadFactor": "0.4"}, 2**32),
    ],
)
def test_get_driver_memory_is_the_overhead_in_cluster_mode(monkeypatch, conf, expected):
    monkeypatch.setattr(resources, "get_available_memory", lambda: 2**40)
    monkeypatch.setattr(resources, "get_driver_heap", lambda: 10 * 2**30)
    assert resources.get_driver_memory(SimpleNamespace(conf=conf)) == expected


def test_require_jar_names_both_versions(monkeypatch):
    monkeypatch.setattr(graphframes_jar, "get_scala_version", lambda: "2.13.16")
    monkeypatch.setattr(graphframes_jar, "is_class_loadable", lambda _: True)
    monkeypatch.setattr(graphframes_jar, "get_jar_version", lambda _: "0.8.4-db1-spark3.5")
    with pytest.raises(InputError, match=r"version 0\.8\.4-db1-spark3\.5, but graphframes-py has 0\.1"):
        graphframes_jar.require_jar(SimpleNamespace(version="4.0.0"))
