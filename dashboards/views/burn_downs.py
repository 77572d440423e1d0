"""Each objective's error budget over a period."""

from dataclasses import replace

import streamlit as st

from core.api_client import Json
from dashboards import palette, plots, ui, words
from dashboards.view import View

_MAX_BURN_DOWNS = 6


def render(view: View, report: Json) -> None:
    results = [result for result in report["objectives"] if result["budget"]]
    if not results:
        return
    ui.heading(
        "Budget burn-down", "Below the dashed line, the budget is overspent. Grey strips mark maintenance."
    )
    if len(results) > _MAX_BURN_DOWNS:
        # The overspent come first, so that none is left out unseen.
        results.sort(key=lambda result: result["budget"]["left"] >= 0)
        names = [result["name"] for result in results]
        chosen = st.multiselect("Objectives", names, names[:_MAX_BURN_DOWNS])
        results = [result for result in results if result["name"] in chosen]
    period = report["terms"]["period"]
    windows = (
        window
        for each in report["terms"]["exclusions"]
        for window in each["periods"] or ()
        if not (each["match"] or each["off_hours"])
    )
    shades = [window | {"kind": "maintenance"} for window in windows]
    month = replace(view, start=period["start"], end=period["end"], context={"shades": shades[:100]})
    columns = st.columns(2, gap="medium")
    for index, result in enumerate(results):
        points, unit = report["burn_down"][result["name"]], result["budget"]["unit"]
        times, left = (
            plots.local_times(month, (point["at"] for point in points)),
            [point["left"] for point in points],
        )
        hints = [f"{words.number(value)} {unit} left\n{at}" for at, value in zip(times, left, strict=True)]
        figure = plots.time_figure(month, f"{unit.capitalize()} left", height=220)
        plots.add(figure, plots.line(result["name"], times, left, palette.BLUE, hints) | {"mode": "lines"})
        zero = plots.line("", plots.local_times(month, (month.start, month.end)), [0, 0], palette.RED, [])
        plots.add(
            figure,
            zero
            | {
                "mode": "lines",
                "line": {"color": palette.RED, "width": 1, "dash": "dash"},
                "showlegend": False,
            },
        )
        with columns[index % 2]:
            plots.show(figure, f"_burn-{index}")
