"""Single requests: the slowest and the failed, each with its timeline and its attempts."""

from functools import partial

import streamlit as st

from core.api_client import Json
from dashboards import palette, plots, sections, timeline, ui, url, words
from dashboards.view import View, current_view

_LISTS = {
    "ttft": "Slowest first token",
    "e2e": "Longest",
    "queue_wait": "Longest queued",
    "tps": "Slowest output",
    "failed": "Failed",
    "refused": "429s",
    "latest": "Latest",
}
_OPENED_BY_CLICKS = {
    "stall": "Longest stall",
    "unanswered": "Not answered",
    "late": "Late",
    "shed": "Rejected, with a deadline",
    "lost": "Failed or cancelled, with a deadline",
    "on_time": "On time",
    "missed": "Missed their deadline",
    "retried": "Retried",
    "hedged": "Hedged",
    "fell_back": "Went to a later tier",
    "sooner": "Sooner than predicted",
    "as_predicted": "As predicted",
    "later": "Later than predicted",
    "cut_off": "Cut off, with a prediction",
}
_SUBSETS = {name: name for name in ("failed", *_OPENED_BY_CLICKS) if name != "stall"} | {"refused": "429"}
_HELD_KEY, _LISTED_KEY = "_requests-held", "_requests-listed"
_SHOWN = 50
_IN_A_TRACE = 1000
_DOWNLOADED = 10_000
_HOP_COLOURS = {
    "retries": palette.RED,
    "queue": palette.ORANGE,
    "prefill": palette.VIOLET,
    "generation": palette.BLUE,
}
_MILLISECONDS = {"ttft_ms": "TTFT (ms)", "queue_wait_ms": "Queue (ms)", "e2e_ms": "Total (ms)"}


def render() -> None:
    view = current_view()
    listing, trace_id = _controls()
    question: Json = {"only": _SUBSETS[listing]} if listing in _SUBSETS else {"order": listing}
    question = {"trace_id": trace_id} if trace_id else question
    identity = view.identity(question)
    # A tick is a row number, so from then on the list holds still while requests arrive.
    is_held = st.session_state.get(_HELD_KEY) == identity
    if not is_held:
        st.session_state[_HELD_KEY] = None
        st.session_state[_LISTED_KEY] = view.get("/requests", limit=_SHOWN, **question)
    found, total = (st.session_state[_LISTED_KEY][key] for key in ("requests", "total"))
    if not found:
        _explain_none(view, listing, trace_id)
        return
    opened, key = _opened(view, found), f"_requests-{identity}"
    ticked = [found.index(opened)] if opened in found else []
    if key not in st.session_state or st.session_state[key]["selection"]["rows"] != ticked:
        st.session_state[key] = {"selection": {"rows": ticked}}
    st.dataframe(
        [_row(view, request) for request in found],
        key=key,
        on_select=partial(_tick, key, identity, found, ticked),
        selection_mode="single-row-required" if ticked else "single-row",
        height=min(280, 37 + 30 * len(found)),
        row_height=30,
        placeholder=words.UNKNOWN,
        column_config={
            "Ended": st.column_config.TextColumn(f"Ended ({view.zone})"),
            **{
                name: st.column_config.NumberColumn(format="%,.0f")
                for name in (*_MILLISECONDS.values(), "Tokens/s")
            },
        },
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        of = f"over {_DOWNLOADED:,}" if total is None else f"{total:,}"
        ui.note(f"{len(found)} of {of}. Tick a row to see its timeline." if len(found) > 1 else "")
        if is_held:
            st.button("Update the list", on_click=st.session_state.pop, args=(_HELD_KEY, None))
        _download(view, question, total)
    if opened and not ticked:
        ui.notice("The request that was ticked is not among these rows. It is shown below.")
    if opened:
        _detail(view, opened)
    else:
        ui.notice("The request that was ticked is outside this range or these filters.", "warn")


def _name(request: Json) -> str:
    return f"{request['trace_id']}-{request['span_id']}"


def _opened(view: View, found: list[Json]) -> Json | None:
    """The request that the URL names, which newer ones may have pushed off the list. By default the first."""
    name = url.text("request", _name(found[0]))
    if name not in map(_name, found):
        found = view.get("/requests", trace_id=name.partition("-")[0], limit=_IN_A_TRACE)["requests"]
    return next((request for request in found if _name(request) == name), None)


def _tick(key: str, identity: int, found: list[Json], ticked: list[int]) -> None:
    # The grid also reports back the tick that it was given.
    if (rows := st.session_state[key]["selection"]["rows"]) != ticked:
        st.session_state[_HELD_KEY] = identity
        url.change({"request": [_name(found[row]) for row in rows]})


def _controls() -> tuple[str, str]:
    """A trace and a list exclude each other."""
    listing, trace_id = url.option("list", _LISTS | _OPENED_BY_CLICKS), url.text("trace").strip()
    offered = _LISTS | {listing: (_LISTS | _OPENED_BY_CLICKS)[listing]}
    with st.container(horizontal=True):
        st.segmented_control(
            "List",
            list(offered),
            format_func=offered.__getitem__,
            **url.bound(
                "list",
                None if trace_id else listing,
                lambda to: {"list": to or listing, "trace": None, "request": None},
            ),
        )
        st.text_input(
            "Trace id", width=250, **url.bound("trace", trace_id, lambda to: {"trace": to, "request": None})
        )
    return listing, trace_id


def _download(view: View, question: Json, total: int | None) -> None:
    st.download_button(
        f"Download only the first {_DOWNLOADED:,} as CSV" if total is None else "Download all as CSV",
        lambda: view.api.request("GET", "/requests.csv", view.params | question).content,
        f"requests-first-{_DOWNLOADED}.csv" if total is None else "requests.csv",
        "text/csv",
        on_click="ignore",
        icon=":material/download:",
    )


def _explain_none(view: View, listing: str, trace_id: str) -> None:
    if trace_id:
        ui.notice("No request of that trace ended in this range and matches these filters.")
    elif sections.has_requests(view, view.get("/charts/figures")):
        if listing in words.MEASURE_SOURCES:
            timeline.explain_missing(view, *words.MEASURE_SOURCES[listing])
        else:
            ui.notice(f"None of these requests is in the list “{(_LISTS | _OPENED_BY_CLICKS)[listing]}”.")


def _row(view: View, request: Json) -> Json:
    return {
        "Ended": words.moment(request["ended_at"], view.zone, seconds=True),
        "Outcome": request["outcome"],
        **{title: request[name] for name, title in _MILLISECONDS.items()},
        "Tokens/s": request["tps"],
        **{
            words.field(name): request["labels"][name]
            for name in ("priority", "tenant", "endpoint", "model", "replica")
        },
        "Attempts": len(request["attempts"]),
    }


def _detail(view: View, request: Json) -> None:
    outcome = " ".join(str(part) for part in (request["outcome"], request["status"]) if part)
    with st.container(border=True):
        with st.container(horizontal=True, vertical_alignment="center"):
            ui.heading(
                f"Trace {request['trace_id']}",
                f"Span {request['span_id']}, "
                f"ended {words.moment(request['ended_at'], view.zone, seconds=True)}",
                ui.Badge(outcome, "good" if request["outcome"] == "ok" else "bad"),
            )
            if request["trace_url"]:
                st.link_button("Open the trace", request["trace_url"], icon=":material/open_in_new:")
        if request["e2e_ms"] is not None or request["timeline"]:
            _timeline(request)
        _attempts(request["attempts"])
        ui.facts(_facts(request))
        if request["notes"]:
            ui.notice(
                f"Noted on reading it: {', '.join(request['notes'])}. The Sources page says why.", "warn"
            )
        if not request["trace_url"]:
            ui.note("Set dashboard.trace_url in the configuration to link each trace to your tracing tool.")


def _timeline(request: Json) -> None:
    spans = [("request", 0, request["e2e_ms"], palette.GREY)] if request["e2e_ms"] is not None else []
    for hop in request["timeline"]:
        spans.append(
            (hop["name"], hop["offset_ms"], hop["duration_ms"], _HOP_COLOURS.get(hop["name"], palette.GREEN))
        )
    if len(request["attempts"]) > 1:
        for number, attempt in enumerate(request["attempts"], 1):
            colour = {"ok": palette.SKY, "cancelled": palette.PALE_GREY}.get(attempt["outcome"], palette.RED)
            spans.append(
                (f"attempt {number}: {attempt['outcome']}", attempt["offset_ms"], attempt["e2e_ms"], colour)
            )
    names, offsets, lengths, colours = zip(*spans, strict=True)
    figure = plots.plain_figure("Milliseconds from the request’s start", "", height=56 + 28 * len(spans))
    # With room for the label of a short bar at the right end.
    figure.update_layout(margin={"t": 4, "b": 52, "r": 56})
    texts = [words.milliseconds(length) for length in lengths]
    trace = plots.bars("", lengths, list(range(len(spans))), "", texts)
    style = {"orientation": "h", "base": offsets, "marker": {"color": colours}, "text": texts, "textangle": 0}
    plots.add(figure, trace | style | {"cliponaxis": False})
    figure.update_yaxes(
        autorange="reversed",
        showgrid=False,
        zeroline=False,
        tickvals=trace["y"],
        ticktext=[*map(plots.literal, names)],
    )
    figure.update_xaxes(tickformat=",", showgrid=True)
    plots.show(figure, "_timeline")


def _attempts(attempts: list[Json]) -> None:
    if not attempts:
        ui.note("It was sent to no backend.")
        return
    # An only attempt has the times of its request, queue and all.
    rows = [_attempt_row(number, each, timed=len(attempts) > 1) for number, each in enumerate(attempts, 1)]
    ui.table(rows, text_columns=4)


def _attempt_row(number: int, attempt: Json, *, timed: bool) -> dict[str, str]:
    times = {
        "Began at": words.milliseconds(attempt["offset_ms"]),
        "Took": words.milliseconds(attempt["e2e_ms"]),
    }
    return {
        "Attempt": str(number),
        "Model": " / ".join(filter(None, (attempt["model"], attempt["provider"]))) or words.UNKNOWN,
        "Replica": attempt["replica"] or words.UNKNOWN,
        "Outcome": " ".join(str(part) for part in (attempt["outcome"], attempt["status"]) if part),
        **(times if timed else {}),
    }


def _facts(request: Json) -> dict[str, str]:
    counts = ("input_tokens", "cached_tokens", "output_tokens", "preemptions")
    error_ms = request["prediction_error_ms"]
    at_least = "at least " if error_ms is not None and request["outcome"] != "ok" else ""
    facts = {
        "TTFT": words.milliseconds(request["ttft_ms"]),
        "Deadline": words.milliseconds(request["deadline_ms"]),
        "Predicted": words.milliseconds(request["predicted_ms"]),
        "Prediction error": at_least + words.milliseconds(error_ms),
        "Slot time wasted": words.milliseconds(request["wasted_ms"]),
        **{words.field(name): words.count(request[name]) for name in counts},
        "Cost": words.number(request["cost"]),
        **{words.field(name): value for name, value in request["labels"].items() if value},
        **{words.field(name): "yes" for name in ("hedged", "cold_start") if request[name]},
        "Read as": request["dialect"] or words.UNKNOWN,
        "TTFT from": request["ttft_source"] or words.UNKNOWN,
    }
    return {name: value for name, value in facts.items() if value != words.UNKNOWN}
