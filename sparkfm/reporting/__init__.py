"""The contents of `metrics.json` and `report.html`."""
