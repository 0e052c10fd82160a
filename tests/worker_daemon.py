"""Spark's Python daemon, with less overhead per worker and per task.

Libraries are imported once, before the fork, and excluded from the garbage collection that follows every task.
Archives are removed from sys.path, since a worker rereads their indexes before every task.
"""

import gc
import runpy
import sys
from importlib import import_module

if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if not entry.endswith((".zip", ".jar"))]
    sys.path_importer_cache.clear()
    for name in ("numba", "pandas", "pyarrow.compute", "pyspark.ml"):
        import_module(name)
    gc.freeze()
    runpy.run_module("pyspark.daemon", run_name="__main__")
