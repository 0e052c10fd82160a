import pkgutil
from importlib import import_module

import benchmarks
from benchmarks.mf import CASES


def test_benchmarks_import_and_define_all_cases():
    names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
    modules = {name: import_module(f"benchmarks.{name}") for name in names}
    assert [case for case, name in CASES.items() if not hasattr(modules[name], f"run_{case}")] == []
