import io
import json

import openpyxl
import pytest

from core.errors import BadInput
from tests.support.files import read, refusal


def lines(*records):
    return "\n".join(json.dumps({"timestamp": "2026-10-05T09:30:00Z"} | each) for each in records)


def test_a_failure_in_any_status_column_wins():
    got = read("status,status_code\ncompleted,200\ncompleted,500\ncompleted,429\nfailed,200\nthrottled,429\n")

    assert got["outcome"] == ["ok", "error", "rejected", "error", "throttled"]
    assert got["status"] == [200, 500, 429, 200, 429]
    assert got.findings.ignored_columns == []


@pytest.mark.parametrize(
    ("table", "outcome"),
    [
        ("status_code,http_status\n200,504", "timeout"),
        ("http_status,response_status\n400,500", "error"),
        ("http_status,response_status\n499,504", "timeout"),
        ('{"status": 200, "error": {"code": null, "message": null}}', "ok"),
        ('{"status": 200, "error": {"code": 0, "message": ""}}', "ok"),
        ('{"status": 200, "error": {"code": 0, "message": "broke"}}', "error"),
        ("success,ok,e2e_ms\ntrue,false,5", "error"),
        ("error,timed_out\n,true", "timeout"),
        ("error,timed_out\n,false", "ok"),
        ("error_code,error_message\n0,connection reset", "error"),
        ("error,error_type\ntrue,RateLimitError", "rejected"),
        ('{"error": {"code": 429, "message": "slow"}}', "rejected"),
    ],
)
def test_every_column_that_can_show_a_failure_is_read(table, outcome):
    assert read(table)["outcome"] == [outcome]


def test_map_chooses_one_of_several_status_columns():
    assert read("status,status_code\n200,0\n", columns={"status": "status"})["outcome"] == ["ok"]


def test_an_embedding_or_a_ranking_needs_no_output_tokens():
    got = read(
        "operation,input_tokens,output_tokens,status\nembeddings,8,0,200\nrerank,8,0,200\nchat,8,0,200"
    )

    assert got["outcome"] == ["ok", "ok", "incomplete"]


def test_words_for_no_error_are_no_failure():
    got = read("e2e_ms,error\n5,No error\n5,<nil>\n5,undefined\n5,[]\n5,no route to host\n5,❌\n")

    assert got["outcome"] == ["ok", "ok", "ok", "ok", "error", "error"]


def test_an_applications_log_gives_only_its_requests():
    got = read(
        lines(
            {"level": "info", "service": "api", "msg": "server started"},
            {"level": "info", "model": "m", "e2e_ms": 900, "error": None},
            {"level": "info", "msg": "healthcheck"},
            {"level": "error", "model": "m", "e2e_ms": 30000},
        )
    )

    assert got["outcome"] == ["ok", "error"]
    assert "none of a request's keys: 2 rows" in got.notes


def test_a_line_that_may_be_a_failure_is_not_left_out():
    got = read(lines({"ttft_ms": 5}, {"level": "ERROR"}, {"failure_cause": "reset"}, {"db_err": "gone"}))

    assert got["outcome"] == ["ok", "error", "error", "unknown"]


def test_a_level_does_not_make_a_table_prove_uptime():
    assert "cannot prove uptime" in read("level,e2e_ms\n8,900\n").notes


def test_an_absent_error_key_is_no_sign_of_success():
    got = read(lines({"e2e_ms": 5, "error": None}, {"e2e_ms": 5}, {"e2e_ms": 5, "output_tokens": 3}))

    assert got["outcome"] == ["ok", "unknown", "ok"]


def test_the_line_that_starts_a_request_is_no_success_and_its_repeated_id_is_noted():
    got = read(lines({"request_id": "a", "error": None}, {"request_id": "a", "e2e_ms": 900, "error": None}))

    assert got["outcome"] == ["unknown", "ok"]
    assert "1 row had the id of an earlier row" in got.notes
    assert "earlier row" not in read("id,e2e_ms\na,5\nb,5\n,5\n,5\n").notes


def test_every_summary_under_a_table_is_a_bad_row():
    table = "model,e2e_ms\nm,900\nm,1100\nAverage,1000\nP95,1090\nMax,1100\n"

    assert refusal(table).startswith("line 4: it starts with 'Average'")
    assert read(table, skip_invalid=True)["e2e_us"] == [900_000, 1_100_000]


@pytest.mark.parametrize("names", [("acme", "Max"), ("P0", "P1"), ("Total", "acme", "Total")])
def test_a_name_that_is_like_a_summarys_is_a_request(names):
    assert len(read("tenant,e2e_ms\n" + "".join(f"{name},5\n" for name in names)).ids) == len(names)


@pytest.mark.parametrize(("top", "left"), [(1, 1), (3, 2)])
def test_a_cell_merged_over_rows_holds_for_each(top, left):
    book, file = openpyxl.Workbook(), io.BytesIO()
    rows = [("e2e_ms", "error"), (1, None), (2, "outage"), (3, None), (None, None), (4, None)]
    for row, cells in enumerate(rows, top):
        for column, value in enumerate(cells, left):
            book.active.cell(row, column, value)
    book.active.merge_cells(start_row=top + 2, end_row=top + 4, start_column=left + 1, end_column=left + 1)
    book.save(file)

    assert read(file.getvalue())["outcome"] == ["ok", "error", "error", "ok"]


def test_a_total_shows_what_the_counts_leave_out():
    header = "input_tokens,output_tokens,cached_tokens,reasoning_tokens,total_tokens\n"

    got = read(header + "10,100,,30,140\n10,100,,30,110\n10,100,50,,160\n10,21,,500,\n")

    assert (got["input_tokens"], got["output_tokens"]) == ([10, 10, 60, 10], [130, 100, 100, 521])


def with_a_formula(header):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.append([None, "e2e_ms", "input_tokens", header])
    book.active.append([None, 5, 10, '=IF(B2>1,"failed","")'])
    book.create_sheet("sums", 0)["B2"] = "=1+1"
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize("header", ["error", "err"])
def test_a_formula_with_no_saved_value_is_not_read_as_no_error(header):
    with pytest.raises(BadInput, match="cell D2 is a formula"):
        read(with_a_formula(header))


def test_formulas_in_columns_and_sheets_that_are_not_read_do_no_harm():
    assert read(with_a_formula("remark"))["e2e_us"] == [5000]


@pytest.mark.parametrize("cell", ["—", "\u2013", "--", "----", "--NI", "(empty)", "<blank>", "?", "_"])
def test_a_placeholder_is_no_error(cell):
    assert read(f"status,error\n200,{cell}\n200,-1\n200,!ok")["outcome"] == ["ok", "error", "error"]


@pytest.mark.parametrize("level", ["CRITICAL", "crit", "SEVERE", "alert", "EMERGENCY", "50", "60"])
def test_a_level_above_error_is_a_failure(level):
    assert read(f"e2e_ms,level\n5,{level}\n5,warn\n5,40")["outcome"] == ["error", "ok", "ok"]


def test_a_log_with_levels_and_nothing_of_requests_is_refused():
    assert refusal(lines({"level": "ERROR", "event": "db_failed"})).startswith("no column holds")


def test_a_missing_status_is_no_success_where_other_rows_state_theirs():
    assert read("status,e2e_ms,error\n200,9,\n,60000,")["outcome"] == ["ok", "unknown"]
    assert read("status,e2e_ms,error\n500,9,boom\n,900,")["outcome"] == ["error", "ok"]


@pytest.mark.parametrize(
    ("status", "outcome"),
    [
        ("Unavailable", "rejected"),
        ("DeadlineExceeded", "timeout"),
        ("RESOURCE_EXHAUSTED", "rejected"),
        ("StatusCode.INTERNAL", "error"),
        ("DataLoss", "error"),
        ("INVALID_ARGUMENT", "client_error"),
        ("ERRORED", "error"),
        ("llm_request_succeeded", "ok"),
    ],
)
def test_a_status_may_be_a_word_that_names_the_end(status, outcome):
    assert read(f"status\n{status}")["outcome"] == [outcome]


@pytest.mark.parametrize("status", ["not_ok", "ok_after_timeout", "partial_success", "failover"])
def test_a_status_that_could_mean_either_is_a_bad_row(status):
    assert "neither an HTTP status nor an outcome" in refusal(f"status\n{status}")


@pytest.mark.parametrize(("column", "advised"), [("status", "http_status"), ("outcome", "")])
def test_a_column_about_something_else_is_refused_with_the_mapping_that_passes_it_over(column, advised):
    table = f"http_status,{column}\n200,active\n200,cancelled\n500,active"

    assert f"--map '{column}={advised}'" in refusal(table)
    assert read(table, columns={column: advised})["outcome"] == ["ok", "ok", "error"]


def test_a_table_with_a_row_for_each_metric_is_refused_until_its_value_is_named():
    table = "metric_name,metric_value,status\nhttp_req_duration,900,200"

    assert refusal(table).startswith("each row is one metric")
    assert read(table, columns={"e2e_ms": "metric_value"})["e2e_us"] == [900_000]
