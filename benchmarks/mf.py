"""The benchmarks of matrix factorization: python -m benchmarks.mf [CASE ...]

Each case runs in a separate process, and needs an otherwise idle host.
"""

import subprocess
import sys
from importlib import import_module

MODULES = {
    "mf_spark": ("speed", "small", "accuracy", "shapes", "warm_start"),
    "mf_connect": ("connect_speed", "connect_scale"),
    "mf_features": ("features",),
    "mf_arrays": ("arrays",),
    "mf_implicit": ("ranking", "implicit_speed", "serving"),
    "mf_descent": ("pruning", "superstep"),
    "mf_scale": ("long_blocks", "long_graphframes", "scale", "shuffle"),
}
CASES = {case: module for module, cases in MODULES.items() for case in cases}

if __name__ == "__main__":
    requested = sys.argv[1:] or ["speed", "small"]
    if unknown := set(requested) - set(CASES):
        raise SystemExit(f"Unknown case {unknown.pop()!r}; expected one of: {', '.join(CASES)}.")
    if len(requested) > 1:
        for case in requested:
            subprocess.run([sys.executable, "-m", "benchmarks.mf", case], check=True)
    else:
        run_case = getattr(import_module(f"benchmarks.{CASES[requested[0]]}"), f"run_{requested[0]}")
        print(f"\n{run_case.__doc__}", flush=True)
        run_case()
