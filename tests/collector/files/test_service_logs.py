"""Simulated files, in the shapes that their makers publish."""

import csv
import io
import json
from datetime import UTC, datetime, timedelta

import pytest

from core.errors import BadInput
from tests.support.files import read

START = datetime(2026, 10, 12, 9, tzinfo=UTC)
START_S = int(START.timestamp())


def lines(records):
    return "\n".join(map(json.dumps, records))


def as_csv(records):
    """Nested values become JSON in a cell."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for record in records for name in record)))
    writer.writeheader()
    for record in records:
        writer.writerow({k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in record.items()})
    return text.getvalue()


def invocation(number, operation="Converse", **more):
    return {
        "schemaType": "ModelInvocationLog",
        "timestamp": "2026-10-12T09:00:00Z",
        "requestId": f"r{number}",
        "operation": operation,
        "modelId": "claude",
    } | more


CHUNKS = [
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
    {"amazon-bedrock-invocationMetrics": {"invocationLatency": 968, "firstByteLatency": 251}},
]
BEDROCK = [
    invocation(
        1,
        input={"inputTokenCount": 5, "cacheReadInputTokenCount": 900, "cacheWriteInputTokenCount": 95},
        output={"outputBodyJson": {"metrics": {"latencyMs": 1800}}, "outputTokenCount": 45},
    ),
    invocation(
        2,
        "InvokeModelWithResponseStream",
        input={"inputTokenCount": 8},
        output={"outputBodyJson": CHUNKS, "outputTokenCount": 28},
    ),
    invocation(
        3, "InvokeModel", modelId="titan-embed", input={"inputTokenCount": 7}, output={"outputTokenCount": 0}
    ),
    invocation(4, errorCode="ThrottlingException"),
    invocation(5, "StartAsyncInvoke"),
]


def cloudwatch(records):
    return json.dumps({"events": [{"timestamp": 1, "message": json.dumps(each)} for each in records]})


def insights(records):
    return as_csv([{"@timestamp": "2026-10-12 09:00:05.000", "@message": each} for each in records])


@pytest.mark.parametrize("saved", [lines, json.dumps, as_csv, cloudwatch, insights])
def test_bedrocks_log(saved):
    rows = read(saved(BEDROCK))

    assert rows["outcome"] == ["ok", "ok", "ok", "rejected"]
    assert (rows["input_tokens"], rows["cached_tokens"]) == ([1000, 8, 7, None], [900, None, None, None])
    assert rows["e2e_us"] == [1_800_000, 968_000, None, None]
    assert rows["ttft_us"] == [None, 251_000, None, None]


def test_a_bedrock_log_in_which_nothing_failed_could_have_shown_it():
    assert read(lines(BEDROCK[:2]))["notes"] == [[], []]


def azure(operation, status, nested=False, category="RequestResponse"):
    properties = {"modelDeploymentName": "chat", "modelName": "gpt-4o"}
    return {
        "Tenant": "eastus",
        "category": category,
        "durationMs": 1021,
        "operationName": operation,
        "properties": properties if nested else json.dumps(properties),
        "resultSignature": status,
        "time": "2026-10-12T09:00:02.4350000Z",
    }


def log_analytics(records):
    names = {"time": "TimeGenerated [UTC]", "properties": "properties_s"}
    return as_csv([{names.get(k, k[0].upper() + k[1:]): v for k, v in each.items()} for each in records])


@pytest.mark.parametrize("saved", [lines, lambda records: json.dumps({"records": records}), log_analytics])
def test_azures_log(saved):
    records = [
        azure("Create_Thread", "200"),
        azure("ChatCompletions_Create", "200"),
        azure("Embeddings_Create", "429", nested=True),
        azure("ChatCompletions_Create", "", category="Audit"),
    ]

    rows = read(saved(records))

    assert (rows["outcome"], rows["e2e_us"]) == (["ok", "rejected"], [1_021_000] * 2)
    assert (rows["endpoint"], rows["model"], rows["tenant"]) == (["chat"] * 2, ["gpt-4o"] * 2, [""] * 2)


def observation(number, kind="GENERATION", level="DEFAULT", message=None, **usage):
    return {
        "id": f"o{number}",
        "trace_id": "t",
        "type": kind,
        "start_time": "2026-10-12 09:00:00.000000",
        "end_time": "2026-10-12 09:00:03.000000",
        "level": level,
        "status_message": message,
        "provided_model_name": "m",
        "usage_details": usage,
    }


OBSERVATIONS = [
    observation(1, "SPAN"),
    observation(2, input=200, input_cache_read=1000, output=60, output_reasoning=640, total=1900),
    observation(3, input=1200, input_cached_tokens=1000, output=700, total=1900),
    observation(4, level="ERROR", message="Error code: 429 - slow down"),
    observation(5, level="WARNING", message="it timed out once"),
    observation(6, "EMBEDDING", input=9, output=0),
]


@pytest.mark.parametrize(
    "saved", [lines, as_csv, lambda rows: json.dumps({"trace": {}, "observations": rows})]
)
def test_langfuses_observations(saved):
    rows = read(saved(OBSERVATIONS))

    assert rows["outcome"] == ["ok", "ok", "rejected", "unknown", "ok"]
    assert rows["input_tokens"] == [1200, 1200, None, None, 9]
    assert rows["output_tokens"] == [700, 700, None, None, None]
    assert (rows["cached_tokens"][:2], rows["reasoning_tokens"][0]) == ([1000, 1000], 640)
    assert set(rows["model"]) == {"m"}


@pytest.mark.parametrize(
    ("pages", "partial"),
    [
        ([{"meta": {"page": 1, "totalItems": 6, "totalPages": 1}}], False),
        ([{"meta": {"page": 1, "totalItems": 600, "totalPages": 100}}], True),
        ([{"page": 2, "total_pages": 2}], True),
        ([{"page": 1, "total_pages": 2, "total": 12}, {"page": 2, "total_pages": 2, "total": 12}], False),
        ([{"meta": {"cursor": "abc"}}], True),
        ([{"has_more": True}, {"has_more": False}], False),
    ],
)
def test_missing_pages_are_noticed(pages, partial):
    assert read(lines({"data": OBSERVATIONS} | page for page in pages)).findings.partial is partial


def test_aiperfs_warm_ups_failures_and_cancellations():
    def record(error=None, **more):
        times = {"request_start_ns": START_S * 10**9, "request_end_ns": (START_S + 2) * 10**9}
        return {"metadata": times | more, "metrics": {}, "error": error}

    records = [
        record(benchmark_phase="warmup"),
        record({"code": 503, "type": "Service Unavailable", "message": "busy"}),
        record({"code": 32, "type": "ClientOSError", "message": "broken pipe"}),
        record({"code": 499, "type": "RequestCancellationError", "message": "left"}, was_cancelled=True),
    ]

    assert read(lines(records))["outcome"] == ["rejected", "error", "cancelled"]


def test_what_guidellm_cut_off_is_cancelled_and_its_sample_is_noticed():
    request = {"request_start_time": START_S, "request_latency": 2, "output_tokens": 5}
    lists = {"successful": [request], "errored": [request], "incomplete": [request]}
    benchmark = {"requests": lists, "metrics": {"request_totals": {"successful": 21}}}

    rows = read(json.dumps({"benchmarks": [benchmark]}))

    assert (rows["outcome"], rows.findings.partial) == (["ok", "error", "cancelled"], True)


def test_burstgpts_seconds_count_from_the_given_start():
    table = "Timestamp,Model,Request tokens,Response tokens,Log Type\n5,m,9,2,API log\n40000,m,9,0,API log"

    rows = read(table, at=START)

    assert rows["ended_at"] == [START + timedelta(seconds=each) for each in (5, 40_000)]
    assert rows["outcome"] == ["ok", "error"]


def test_jaegers_spans_keep_their_parent_service_and_failure():
    tags = {"gen_ai.operation.name": "chat", "error": True, "otel.status_description": "Request timed out"}
    span = {
        "traceID": "abc",
        "spanID": "2",
        "references": [{"refType": "CHILD_OF", "traceID": "abc", "spanID": "1"}],
        "startTime": START_S * 10**6,
        "duration": 1500,
        "tags": [{"key": key, "value": value} for key, value in tags.items()],
        "processID": "p1",
    }
    trace = {"traceID": "abc", "spans": [span], "processes": {"p1": {"serviceName": "shop"}}}

    rows = read(json.dumps({"data": [trace], "total": 0}))

    assert (rows["outcome"], rows["service"], rows["e2e_us"]) == (["timeout"], ["shop"], [1500])
    assert rows["parent_id"] == [(1).to_bytes(8)]


def test_a_span_that_starts_at_infinity_is_refused_by_its_line():
    span = {
        "traceID": "abc",
        "spanID": "2",
        "startTime": float("inf"),
        "duration": 1,
        "process": {"tags": []},
    }

    with pytest.raises(BadInput, match="line 1: a time"):
        read(json.dumps({"traceID": "abc", "spans": [span]}))


def full_width(text):
    return "".join(chr(ord(each) + 0xFEE0) if each.isalpha() else each for each in text)


@pytest.mark.parametrize("typed", [full_width, "{}.".format, "\x1b[31m{}\x1b[0m".format, "{}\u200b".format])
def test_a_keyword_means_the_same_however_it_is_typed(typed):
    message = typed("Error code: 429 - slow").replace(" ", "\xa0")
    failed = observation(1, typed("GENERATION"), typed("ERROR"), message, input=5, output=5)
    call = invocation(1, typed("Converse"), errorCode=typed("ThrottlingException"))
    log = [{"output_tokens": 5, name: typed("error")} for name in ("level", "finish_reason")]

    assert read(as_csv([failed]))["outcome"] == read(lines([call]))["outcome"] == ["rejected"]
    assert read(lines(log))["outcome"] == ["error", "error"]


def test_a_failure_of_a_strange_type_is_not_left_out():
    answered = observation(1, input=5, output=5)

    assert read(lines([answered, observation(2, "NEW"), observation(3, "TOOL", "ERROR")]))["outcome"] == [
        "ok"
    ]
    with pytest.raises(BadInput, match="line 2: type is 'Génération'"):
        read(lines([answered, observation(2, "Génération", "ERROR")]))


def test_a_level_that_langfuse_does_not_have_is_no_success():
    with pytest.raises(BadInput, match="line 1: level is 'FEHLER'"):
        read(lines([observation(1, level="FEHLER", input=5, output=5)]))


@pytest.mark.parametrize("cell", ['{"inputTokenCount":\xa08}', "{'inputTokenCount': 8}"])
def test_json_in_a_cell_is_read_as_other_programs_save_it(cell):
    assert read(as_csv([invocation(1, input=cell)]))["input_tokens"] == [8]


def test_json_that_is_cut_short_in_a_cell_is_a_bad_row():
    with pytest.raises(BadInput, match=r"line 2: output is .* not valid JSON"):
        read(as_csv([invocation(1, output='{"outputBodyJson": {"stopReason": "malfor')]))


def test_a_cancellation_flag_that_cannot_be_read_is_no_success():
    times = {"request_start_ns": START_S * 10**9, "request_end_ns": (START_S + 2) * 10**9}

    with pytest.raises(BadInput, match="was_cancelled is 'oui', not true or false"):
        read(lines([{"metadata": times | {"was_cancelled": "oui"}}]))
