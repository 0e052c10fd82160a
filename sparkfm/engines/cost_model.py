"""The costs and size limits from which engines and block counts are chosen.

Times are from one core of an AMD EPYC. The named benchmark measures each value.
"""

# Matrix factorization
MIN_ROW_BYTES = 12  # two ids and a rating, in Arrow
LOCAL_BYTES_PER_RATING = 56  # at the peak of `local`, beside the Arrow data; `mf speed`
LOCAL_STATE_COPIES = 7  # of the vectors: with variances, current and best, and the model made from them
CORE_SECONDS_PER_VALUE = 1.5e-9  # for each rating and coordinate in an iteration; `kernels`
SPARK_SECONDS_PER_ITERATION = 0.6  # of `blocks` with no ratings; `mf long_blocks`
AUTO_MEMORY_FRACTION = 0.5  # of the driver's limits, that `auto` may plan to use
BLOCK_INPUT_BYTES = 100 * 2**20  # `mf scale`
TARGET_BLOCK_STATE_BYTES = 256 * 2**20
MAX_BLOCK_STATE_BYTES = 2**32  # Half of this is one record, and Spark passes at most 2 GiB to Python at once.
GRAPHFRAMES_PARTITION_EDGES = 2_000_000  # `mf superstep`
GRAPH_EVENT_COST = 32  # the rank at which matrix factorization gains as much from the executors; an estimate
FOLD_IN_TASK_VALUES = 2**25  # features of the rows in one task

# Top-k lists
TOP_K_BLOCK_VALUES = 2**23  # in one block of vectors
TOP_K_BLOCK_EXCLUSIONS = 2**22  # pairs, for one block of queries
TOP_K_BATCH_ENTRIES = 2**22  # list entries that a task creates at once
TOP_K_DRIVER_PRODUCTS = 5e11  # multiplications for each thread: about 20 seconds; `mf speed`

# Factorization machines
FM_LOCAL_INPUT_COPIES = 8  # the peak memory of `local`, as a multiple of its Arrow input; `fm`
FM_DATAFRAME_SHARD_FRACTION = 1 / 8  # of C2C_SHARD_INPUT_BYTES, so that a task stays under 1 GB; an estimate
FM_DATAFRAME_STATE_BYTES = 2**26  # limits a chosen rank, for the same reason
C2C_SHARD_INPUT_BYTES = 2**28  # `fm_scale`
C2C_MAX_AUTO_REPLICAS, C2C_MAX_AUTO_MODELS = 32, 4  # S independent models need S * S visits a round; `fm_workers`
C2C_MAX_AUTO_BATCH_SIZE = 256  # rows; `fm_paper`
C2C_MERGE_BUDGET_BYTES = 2**30  # the state size times the rounds; `fm_scale`
C2C_MIN_VISIT_ENTRIES = 2e8  # nonzeros, which take about ten times as long as the visit's Spark job; `fm`
C2C_FAN_IN = 8  # contributions that one task sums; more are reduced in a tree

# Sign prediction; `signs speed`
SIGN_GROUP_EDGES = 2_000_000  # for each group of vertices
MAX_BROADCAST_EDGES = 4_000_000  # of a graph that is sent to every task
