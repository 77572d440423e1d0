"""Columns that tell outcomes under a name that is not listed, and those that only look so."""

import io
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from collector.files import grids
from tests.support.files import read, refusal


def table(column, cells):
    return f"e2e_ms,output_tokens,{column}\n" + "".join(f"900,5,{cell}\n" for cell in cells.split("|"))


@pytest.mark.parametrize(
    ("column", "cells", "outcomes"),
    [
        ("err", "|boom", "ok error"),
        ("exception_msg", "|Request timed out", "ok timeout"),
        ("is_failed", "false|true", "ok error"),
        ("hasError", "0|1", "ok error"),
        ("Failure Reason", "none|overloaded", "ok rejected"),
        ("upstream_status", "200|502|429|0", "ok error rejected error"),
        ("HTTPResponseCode", "200|504", "ok timeout"),
        ("was_successful", "yes|no", "ok error"),
        ("is_timeout", "false|true", "ok timeout"),
        ("was_cancelled", "false|true", "ok cancelled"),
        ("stop_reason", "end_turn|error", "ok error"),
    ],
)
def test_a_column_whose_meaning_is_plain_is_read(column, cells, outcomes):
    got = read(table(column, cells))

    assert (got["outcome"], got.findings.ignored_columns) == (outcomes.split(), [])


def test_nested_keys_are_read_in_json_and_parquet():
    records = [{"output_tokens": 5, "err": None}, {"output_tokens": 5, "err": {"message": "boom"}}]
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records), file)

    assert read(json.dumps(records))["outcome"] == read(file.getvalue())["outcome"] == ["ok", "error"]


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("envoy_status", "200|502"),
        ("status,upstream_status", "200,200|200,502"),
        ("status,proxy_status", "200,200|200,502"),
        ("error,stream_error", ",|,reset"),
        ("error_count", "0|2"),
        ("errors", "[]|['boom']"),
        ("failure_stage", "|decode"),
        ("grpc_status", "0|14"),
        ("request_state", "OK|upstream_error"),
        ("request_status", "OK|KO"),
        ("aborted", "false|true"),
        ("stream_ok", "true|false"),
        ("result", "success|failed"),
        ("result", "pass|fail"),
        ("state", "COMPLETED|ABORTED"),
        ("status,response_flags", "200,-|200,UC"),
        ("status,termination_state", "200,--NI|200,SD--"),
        ("status,statusDetails", "200,response_sent_by_backend|200,backend_connection_closed"),
        ("status,level", "200,INFO|200,ERROR"),
        ("severity", "low|critical"),
    ],
)
def test_a_column_that_may_tell_of_a_failure_is_refused_with_the_mappings_that_settle_it(column, cells):
    text = table(column, cells)

    message = refusal(text, skip_invalid=True)

    assert message.startswith(f"line 3 would count as ok, but its column '{column.split(',')[-1]}'")
    failed, harmless = (dict([each]) for each in re.findall(r"--map '(\w+)=(.*?)'", message))
    assert read(text, columns=failed)["outcome"] == ["ok", "error"]
    assert read(text, columns=harmless)["outcome"] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("cache_status", "HIT|MISS|ERROR"),
        ("status_page", "operational|https://status.example/500"),
        ("error_budget", "1|0.5|0"),
        ("error_rate", "0|1"),
        ("abs_error", "0|0.25"),
        ("err", "0.03|1"),
        ("fail_open", "true|true"),
        ("timeout", "30|60"),
        ("timeout", "1|1"),
        ("area_code", "415|503"),
        ("state", "CA|NY"),
        ("event", "request_completed|cache_hit"),
        ("feature_flags", "|beta"),
        ("result", "42|404|17"),
        ("result", "The error in your code is a typo|Paris"),
        ("eval_result", "pass|fail"),
        ("payment_status", "paid|failed"),
        ("completed_at", "2026-10-05|"),
        ("stop_reason", "end_turn|max_tokens"),
        ("status_a,status_a", "up,up|up,up"),
    ],
)
def test_an_ordinary_column_is_neither_refused_nor_read(column, cells):
    got = read(table(column, cells))

    assert set(got["outcome"]) == {"ok"}
    assert got.findings.ignored_columns == column.split(",")[:1]


def test_a_doubtful_column_that_agrees_with_the_outcomes_does_no_harm():
    assert read(table("status,envoy_status", "200,200|502,502"))["outcome"] == ["ok", "error"]
    assert read(table("outcome,stream_error", "ok,reset"))["outcome"] == ["ok"]


def test_a_cancellation_hides_no_failure_and_proves_no_uptime():
    assert read(table("cancelled,error", "true,|true,boom"))["outcome"] == ["cancelled", "error"]
    assert "cannot prove uptime" in read(table("cancelled", "false|true")).notes


def test_a_failure_is_found_in_any_batch(monkeypatch):
    monkeypatch.setattr(grids, "BATCH_ROWS", 2)

    got = read(table("upstream_status", "||200|502||"))

    assert got["outcome"] == ["ok", "ok", "ok", "error", "ok", "ok"]
    assert got.findings.ignored_columns == []
    assert refusal(table("stream_error", "||||reset")).startswith("line 6 ")


@pytest.mark.parametrize(
    ("text", "outcomes"),
    [
        ("output_tokens,result\n5,success\n,failed", "ok error"),
        ("output_tokens,result,error\n5,success,\n5,timeout,boom", "ok timeout"),
        ("output_tokens,level\n5,info\n5,error", "ok error"),
        ("e2e_ms,event\n5,llm_request_succeeded\n5,llm_request_timeout", "ok timeout"),
        ("timestamp,response_code\n2026-10-05,200\n2026-10-05,503", "ok rejected"),
    ],
)
def test_a_failure_that_no_answer_contradicts_needs_no_question(text, outcomes):
    assert read(text)["outcome"] == outcomes.split()


def test_the_status_that_the_caller_got_is_advised_before_the_origins():
    assert "--map 'status=EdgeStatus'" in refusal("EdgeStatus,OriginStatus\n200,0\n502,502")
