import pandas as pd

from sparkfm.reporting.charts import draw_calibration, draw_lines
from sparkfm.reporting.report import Report


def test_draw_lines_leaves_out_flat_and_empty_lines():
    history = pd.DataFrame({"pass": [1, 2], "falling": [0.5, 0.4], "constant": 3, "missing": None})
    svg = draw_lines(history, "pass", ["falling", "constant", "missing", "absent"], "loss")
    assert svg.count("<path") == 1 and "falling" in svg and "constant" not in svg
    assert draw_lines(history, "pass", ["constant", "missing"], "loss") is None


def test_draw_calibration_shows_row_counts():
    svg = draw_calibration(pd.DataFrame({"predicted": [0.1, 0.6], "actual": [0.2, 0.5], "rows": [1234, 77]}))
    assert ">1,234<" in svg and ">77<" in svg


def test_render_html_escapes_text_in_tables_and_charts():
    markup, report = "<script>alert(1)</script>", Report("job")
    report.add_sample_lists(pd.DataFrame({"user": [markup], "item": [markup]}))
    report.charts[markup] = draw_lines(pd.DataFrame({"x": [1, 2], markup: [1, 2]}), "x", [markup], markup)
    page = report.render_html()
    assert "<script" not in page and page.count("&lt;script&gt;") == 4 and "http" not in page
