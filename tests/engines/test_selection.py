import pytest

from sparkfm.engines.selection import Resources, select_block_count, select_engine, select_fm_engine
from sparkfm.errors import InputError

GIB = 2**30
SMALL_CLUSTER = Resources(driver_memory=16 * GIB, max_result_size=GIB, executor_cores=2, driver_threads=2)


@pytest.mark.parametrize(
    ("input_bytes", "vertex_count", "resources", "expected", "reason"),
    [
        (10**8, 10**5, SMALL_CLUSTER, "local", "fit the driver"),
        (6 * 10**8, 0, SMALL_CLUSTER, "blocks", "maxResultSize"),
        (10**8, 10**8, SMALL_CLUSTER, "blocks", "at this rank"),
        (4 * 10**8, 0, SMALL_CLUSTER._replace(executor_cores=256), "blocks", "faster"),
        (10**6, 0, SMALL_CLUSTER._replace(executor_cores=256), "local", "fit the driver"),
    ],
)
def test_select_engine_follows_memory_and_speed(input_bytes, vertex_count, resources, expected, reason):
    is_local, explanation = select_engine("auto", input_bytes, 40, vertex_count, resources, "")
    assert is_local == (expected == "local") and reason in explanation


def test_select_engine_lets_a_requested_local_use_all_memory():
    assert select_engine("local", 6 * 10**8, 40, 0, SMALL_CLUSTER, "")[0]
    with pytest.raises(InputError, match=r"maxResultSize.*Use blocks"):
        select_engine("local", 2 * GIB, 40, 0, SMALL_CLUSTER, "Use blocks")


def test_select_block_count_is_a_multiple_of_the_cores():
    assert [select_block_count(size, 4) for size in (0, 1, GIB)] == [1, 4, 12]


def test_select_fm_engine_requires_memory_for_local():
    assert [select_fm_engine("auto", size, SMALL_CLUSTER, "") for size in (10**6, GIB)] == ["local", "c2c"]
    with pytest.raises(InputError, match="Training in the driver"):
        select_fm_engine("local", 4 * GIB, Resources(16 * GIB), "")
