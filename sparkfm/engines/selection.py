"""The choice of an engine, as pure functions of the input's size and the resources."""

import math
from typing import NamedTuple

from sparkfm.data.resources import get_thread_count, require_memory
from sparkfm.engines import cost_model as costs
from sparkfm.errors import InputError, format_size


class Resources(NamedTuple):
    driver_memory: float
    max_result_size: float = math.inf
    executor_cores: int = 0  # 0 if the driver trains whatever fits its memory
    driver_threads: int = get_thread_count()


def select_engine(
    requested: str, input_bytes: float, padded_dimension: int, vertex_count: int, resources: Resources, hint: str
) -> tuple[bool, str]:
    """Return whether a recommender trains in the driver, and the reason.

    `vertex_count` is 0 until it is known. If `local` is required and does not fit, raise with `hint`.
    """
    has_choice = requested == "auto" and resources.executor_cores > 0
    rating_count, fraction = input_bytes / costs.MIN_ROW_BYTES, costs.AUTO_MEMORY_FRACTION if has_choice else 1
    rating_bytes = input_bytes + rating_count * costs.LOCAL_BYTES_PER_RATING
    state_bytes = 4 * vertex_count * padded_dimension * costs.LOCAL_STATE_COPIES
    try:
        for description, required, available in (
            ("Collecting the ratings, within spark.driver.maxResultSize,", input_bytes, resources.max_result_size),
            ("Storing the ratings in the driver", rating_bytes, resources.driver_memory),
            ("Training at this rank", rating_bytes + state_bytes, resources.driver_memory),
        ):
            require_memory(required, fraction * available, description, "" if requested == "auto" else hint)
    except InputError as error:
        if requested != "auto":
            raise
        return False, str(error)
    seconds = rating_count * padded_dimension * costs.CORE_SECONDS_PER_VALUE
    if (
        has_choice
        and seconds / resources.driver_threads >= costs.SPARK_SECONDS_PER_ITERATION + seconds / resources.executor_cores
    ):
        return False, "The executors are faster than the driver at this size."
    return True, f"{format_size(input_bytes)} of ratings fit the driver"


def select_block_count(input_bytes: int, executor_cores: int) -> int:
    return executor_cores * math.ceil(input_bytes / costs.BLOCK_INPUT_BYTES / executor_cores) or 1


def select_fm_engine(
    requested: str, input_bytes: float, resources: Resources, hint: str, distributed: str = "c2c"
) -> str:
    """Return `local` or `distributed`. If `local` is required and does not fit, raise with `hint`."""
    required = input_bytes * costs.FM_LOCAL_INPUT_COPIES
    fits_driver = required <= resources.driver_memory and input_bytes <= resources.max_result_size / 2
    if requested == distributed or (requested == "auto" and not fits_driver):
        return distributed
    require_memory(required, resources.driver_memory, "Training in the driver", hint)
    return "local"
