"""`report.html`: tables and charts in one file, with no script and nothing to fetch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd

from sparkfm.reporting.charts import draw_bars, draw_calibration, draw_lines, draw_timeline

_MAX_IMPORTANCE_BARS = 15


def format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.5g}" if abs(value) < 1e5 else f"{value:,.0f}"
    if isinstance(value, dict):
        return ", ".join(f"{name}={format_value(entry)}" for name, entry in value.items())
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return f"{value:,}" if type(value) is int else str(value)


def format_metrics(metrics: Mapping[str, Any]) -> str:
    """Return a line for each entry, for a terminal."""
    width = max(map(len, metrics))
    return "\n".join(f"{name:{width}}  {format_value(value)}" for name, value in metrics.items())


@dataclass
class Report:
    title: str
    tables: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    charts: dict[str, str | None] = field(default_factory=dict)  # SVG; None is left out.

    def add_calibration(self, groups: pd.DataFrame | None, has_test_rows: bool) -> None:
        """Add the chart of `draw_calibration`."""
        if groups is not None:
            self.charts[f"Calibration on the {'test' if has_test_rows else 'training'} rows"] = draw_calibration(groups)

    def add_sample_lists(self, lists: pd.DataFrame | None) -> None:
        """Add a table of each user's items, from rows of `user` and `item` in the order of their rank."""
        if lists is not None and len(lists):
            self.tables["Sample lists"] = {
                f"user {user}": items.tolist() for user, items in lists.groupby("user")["item"]
            }

    def add_mf_history(self, history: pd.DataFrame, visits: pd.DataFrame | None) -> None:
        """Add the charts of a matrix factorization model's `history`, and of the `visits` of c2c."""
        steps = history.assign(iteration=range(1, len(history) + 1))  # Restarts follow one another.
        self.charts["Learning curve"] = draw_lines(steps, "iteration", ["loss"], "loss per rating")
        self.charts["Validation"] = draw_lines(steps, "iteration", ["validationRmse"], "RMSE")
        self.charts["Active vertices"] = draw_lines(steps, "iteration", ["activeUsers", "activeItems"], "vertices")
        self._add_visits(visits)

    def add_fm_history(self, history: pd.DataFrame, visits: pd.DataFrame | None) -> None:
        """Add the charts of a factorization machine's `history`, and of the `visits` of c2c."""
        self.charts["Learning curve"] = draw_lines(history, "passes", ["loss", "validationLoss"], "loss per row")
        self._add_visits(visits)

    def add_importances(self, importances: pd.DataFrame) -> None:
        """Add a chart of the first rows of a factorization machine's `featureImportances`."""
        top = importances[:_MAX_IMPORTANCE_BARS]
        names = top["column"].where(top["otherColumn"].isna(), top["column"] + " and " + top["otherColumn"].fillna(""))
        self.charts["Most important columns and pairs"] = draw_bars(names.tolist(), top["importance"].tolist())

    def _add_visits(self, visits: pd.DataFrame | None) -> None:
        if visits is not None and len(visits):
            self.charts["Models on each worker"] = draw_timeline(visits)

    def render_html(self) -> str:
        """Return the page."""
        template = jinja2.Template((files("sparkfm.reporting") / "report.html").read_text("utf-8"), autoescape=True)
        return template.render(report=self, format_value=format_value)
