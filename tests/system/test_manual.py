import re

import pytest

from sparkfm.spark.graphframes_jar import add_jar
from tests.system.processes import ROOT

PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_manual_examples_run(spark, page, tmp_path):
    add_jar(spark)
    namespace = {"spark": spark}
    for example in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(example.replace('"data/', f'"{ROOT}/data/').replace('"out/', f'"{tmp_path}/'), namespace)
