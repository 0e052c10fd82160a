"""The charts of `report.html`, as SVG elements. Their text is escaped."""

import math
from collections.abc import Sequence
from itertools import cycle
from typing import Any
from xml.etree import ElementTree

import leather
import numpy as np
import pandas as pd

_WIDTH, _HEIGHT = 640, 400
_BAR_PITCH, _MAX_TICK_INTERVALS = 28, 7
_COLORS = ("#1f6fd0", "#d9730d", "#2a9d6a", "#a23fb8", "#c93a4a", "#0e9aa7", "#8a6d3b", "#667085")
_MIN_RELATIVE_RANGE = 1e-6  # A line with a smaller range is flat.


class _CountLabels(leather.Shape):
    """Writes the third value of each point above it."""

    def validate_series(self, series: Any) -> None:
        """Accept any series."""

    def legend_to_svg(self, series: Any, palette: Any) -> list[Any]:
        return []

    def to_svg(self, width: float, height: float, x_scale: Any, y_scale: Any, series: Any, palette: Any) -> Any:
        group = ElementTree.Element("g", {"font-size": "12", "text-anchor": "middle", "fill": _COLORS[0]})
        for index, point in enumerate(series.data()):
            x, y = x_scale.project(point.x, 0, width), y_scale.project(point.y, height, 0)
            offset = 20 if index % 2 else -10  # Neighboring labels would overlap.
            ElementTree.SubElement(group, "text", x=str(x), y=str(float(y) + offset)).text = f"{point.row[2]:,.0f}"
        return group


class _LinearScale(leather.Scale):
    """A scale with round ticks. leather's own searches for them, which takes a tenth of a small job's time."""

    def __init__(self, values: np.ndarray) -> None:
        low, high = float(values.min()), float(values.max())
        min_step = (high - low or 1) / _MAX_TICK_INTERVALS
        steps = 10.0 ** math.floor(math.log10(min_step)) * np.array([1, 2, 5, 10])
        step = steps[steps >= min_step][0]
        first = math.floor(low / step)
        self._ticks = (step * np.arange(first, max(math.ceil(high / step), first + 1) + 1)).tolist()

    def contains(self, value: float) -> bool:
        return self._ticks[0] <= value <= self._ticks[-1]

    def project(self, value: float, range_min: float, range_max: float) -> float:
        return range_min + (range_max - range_min) * (value - self._ticks[0]) / (self._ticks[-1] - self._ticks[0])

    def ticks(self) -> list[float]:
        return self._ticks

    def format_tick(self, value: float, index: int, count: int) -> str:
        return f"{value:,.10g}"


def _is_flat(values: pd.Series) -> bool:
    return len(values) < 2 or np.ptp(values.to_numpy(float)) <= _MIN_RELATIVE_RANGE * values.abs().max()


def _render_chart(
    chart: leather.Chart, x_label: str, y_label: str, x_values: Any, y_values: Any, y_ticks: list[int] | None = None
) -> str:
    chart.set_x_scale(_LinearScale(np.asarray(x_values)))
    chart.set_y_scale(_LinearScale(np.asarray(y_values)))
    chart.add_x_axis(name=x_label)
    chart.add_y_axis(y_ticks, name=y_label)
    root = ElementTree.Element("svg", viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img")
    root.append(chart.to_svg_group(_WIDTH, _HEIGHT))
    return ElementTree.tostring(root, "unicode")


def draw_lines(data: pd.DataFrame, x_name: str, y_names: Sequence[str], y_label: str) -> str | None:
    """Draw a line for each of the columns `y_names` whose values vary. Return None if there is none."""
    lines = {name: data[[x_name, name]].dropna().astype(float) for name in y_names if name in data}
    lines = {name: points for name, points in lines.items() if not _is_flat(points[name])}
    chart = leather.Chart()
    for (name, points), color in zip(lines.items(), cycle(_COLORS)):
        chart.add_line(points.to_numpy().tolist(), name=name, stroke_color=color)
    if not lines:
        return None
    x_values, y_values = np.concatenate([points.to_numpy() for points in lines.values()]).T
    return _render_chart(chart, x_name, y_label if len(lines) > 1 else next(iter(lines)), x_values, y_values)


def draw_calibration(groups: pd.DataFrame) -> str | None:
    """Draw the mean `actual` against the mean `predicted` value of each group, labeled with its `rows`."""
    if _is_flat(groups["predicted"]):
        return None
    points, chart = groups[["predicted", "actual", "rows"]].to_numpy(float).tolist(), leather.Chart()
    chart.add_line([(x, x) for x, _, _ in points], name="ideal", stroke_color=_COLORS[-1], width=1)
    chart.add_dots(points, name="observed, with row count", fill_color=_COLORS[0], radius=4)
    chart.add_series(leather.Series(points), _CountLabels())
    return _render_chart(chart, "mean prediction", "mean outcome", groups["predicted"], groups[["predicted", "actual"]])


def draw_bars(names: Sequence[str], values: Sequence[float]) -> str | None:
    """Draw a labeled horizontal bar for each of `values`, which are at least 0. Return None if all are 0."""
    if not any(values):
        return None
    root = ElementTree.Element(
        "svg", {"viewBox": f"0 0 {_WIDTH} {_BAR_PITCH * len(values)}", "role": "img", "font-size": "12"}
    )
    for index, (name, value) in enumerate(zip(names, values, strict=True)):  # leather clips long axis labels.
        top, width = _BAR_PITCH * index, _WIDTH * value / max(values)
        ElementTree.SubElement(root, "text", x="0", y=str(top + 13)).text = f"{name}: {value:.3g}"
        ElementTree.SubElement(root, "rect", x="0", y=str(top + 17), width=f"{width:.1f}", height="8", fill=_COLORS[0])
    return ElementTree.tostring(root, "unicode")


def draw_timeline(visits: pd.DataFrame) -> str:
    """Draw a bar from `start` to `end` in the row of each `worker`, in the color of its `model`."""
    chart, worker_count = leather.Chart(), int(visits["worker"].max()) + 1
    for (model, rows), color in zip(visits.groupby("model"), cycle(_COLORS)):
        spans = rows[["start", "end", "worker"]].to_numpy(float).tolist()
        points = [point for start, end, worker in spans for point in ((start, worker), (end, worker), (None, None))]
        chart.add_line(points, name=f"model {model}", stroke_color=color, width=max(1, 160 // worker_count))
    ticks = list(range(0, worker_count, worker_count // 10 + 1))
    return _render_chart(chart, "seconds", "worker", visits[["start", "end"]], [-0.5, worker_count - 0.5], ticks)
