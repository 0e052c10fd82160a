from contextlib import ExitStack

from threadpoolctl import threadpool_limits

from sparkfm.kernels import threads


def get_blas_threads():
    return {library["num_threads"] for library in threads._get_controller().info() if library["user_api"] == "blas"}


def test_limit_blas_threads_is_restored_by_the_last_of_overlapping_callers():
    with threadpool_limits(2, "blas"), ExitStack() as first, ExitStack() as second:
        first.enter_context(threads.limit_blas_threads())
        second.enter_context(threads.limit_blas_threads())
        first.close()
        assert get_blas_threads() == {1}
        second.close()
        assert get_blas_threads() == {2}
