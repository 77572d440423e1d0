import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.files import grids
from core.errors import BadInput
from tests.support.files import NOW, read, refusal

HEADER = "started_at,outcome,ttft_ms,e2e_ms,input_tokens,cached_tokens"
GOOD = "2026-10-05T09:30:00Z,ok,100,900,50,10"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2026-10-05,ok,-1,900,50,10", "ttft_ms is '-1', which is negative"),
        ("2026-10-05,ok,inf,900,50,10", "not a number"),
        ("2026-10-05,ok,1e999,900,50,10", "not a number"),
        ("2026-10-05,ok,100,1e15,50,10", "too large"),
        ("2026-10-05,ok,100,900,4294967296,10", "too large"),
        ("2026-10-05,ok,100,900,50.5,10", "not a whole number"),
        ("2026-10-05,ok,1124000,1500,50,10", "longer than the whole request"),
        ("2026-10-05,ok,100,900,50,51", "cached tokens"),
        ("2026-10-05,fine,100,900,50,10", "the outcome 'fine' is not one of"),
        (",ok,100,900,50,10", "no time"),
        ("1970-01-01,ok,100,900,50,10", "before 2000"),
        ("2062-10-05,ok,100,900,50,10", "future"),
        ("2026-10-05,ok,100,900,50", "5 cells"),
        ("2026-10-05,ok,100,900,50,10,7", "7 cells"),
    ],
)
def test_a_bad_row_is_named_by_its_line_or_skipped(row, cause):
    table = f"A title\n{HEADER}\n{GOOD}\n\n{row}\n{GOOD}\n"

    assert refusal(table).startswith("line 5: ")
    assert cause in refusal(table)
    kept = read(table, skip_invalid=True)
    assert (kept["ttft_us"], kept.findings.bad_rows) == ([100_000] * 2, 1)


def test_lines_are_counted_through_cells_that_span_several():
    assert refusal('outcome,prompt,e2e_ms\nok,"one\ntwo",5\nok,three,x\n').startswith("line 4: ")


def test_an_open_quote_does_not_swallow_the_rows_after_it():
    assert "line 2: a quote" in refusal('e2e_ms,outcome,note\n5,ok,"one\n6,error,two\n', skip_invalid=True)


def test_a_row_above_the_header_is_not_lost_in_silence():
    assert "line 1: it looks like a request" in refusal(f"{GOOD}\n{HEADER}\n{GOOD}")


def test_a_row_of_totals_is_not_a_request():
    assert "line 4: it starts with 'Total'" in refusal("tenant,e2e_ms\nacme,5\nacme,6\nTotal,11\n")


def test_a_broken_line_of_json_is_one_bad_row():
    lines = '{"e2e_ms": 5}\nServer restarted\n{"e2e_ms": \n[1]\n{"e2e_ms": NaN, "error": "reset"}\n'

    assert refusal(lines).startswith("line 2: it is not valid JSON")
    assert read(lines, skip_invalid=True)["e2e_us"] == [5000, None]
    assert read(f"Server started\n{lines}", skip_invalid=True).findings.bad_rows == 4


@pytest.mark.parametrize(
    ("record", "outcome", "status"),
    [
        ({"status": 200}, "ok", 200),
        ({"status": 429}, "rejected", 429),
        ({"status_code": "504 Gateway Timeout"}, "timeout", 504),
        ({"status": 404}, "client_error", 404),
        ({"status": 0}, "error", None),
        ({"status": "failure", "error_code": 503}, "rejected", 503),
        ({"status": 200, "error": "stream reset"}, "error", 200),
        ({"status": 200, "finish_reason": "error"}, "error", 200),
        ({"status": 200, "output_tokens": 0}, "incomplete", 200),
        ({"status": 429, "outcome": "throttled"}, "throttled", 429),
        ({"outcome": None, "status": 500}, "error", 500),
        ({"outcome": "Client error"}, "client_error", None),
        ({"error_code": None, "error_message": "ReadTimeout"}, "timeout", None),
        ({"error": {"message": "no"}}, "error", None),
        ({"error": False}, "ok", None),
        ({"is_success": 0}, "error", None),
    ],
)
def test_any_sign_of_failure_decides_the_outcome(record, outcome, status):
    got = read(json.dumps(record))

    assert (got["outcome"], got["status"]) == ([outcome], [status])


def test_a_table_with_no_outcomes_says_that_it_cannot_show_uptime():
    got = read("ttft_ms,colour\n5,red\n")

    assert got["outcome"] == ["ok"]
    assert "cannot prove uptime" in got.notes
    assert got.findings.ignored_columns == ["colour"]


def test_map_and_set_outrank_the_files_own_names():
    record = {
        "first_s": 0.25,
        "ttft_ms": 9,
        "usage": {"in": 7},
        "tenant": "old",
        "team": "x",
        "when": "2026-10-05",
    }
    columns = {"ttft_ms": "first_s", "input_tokens": "usage.in", "started_at": "When", "team": ""}

    got = read(json.dumps(record), columns=columns, constants={"tenant": "acme", "deadline": "2s"})

    assert (got["ttft_us"], got["input_tokens"], got["deadline_us"]) == ([250_000], [7], [2_000_000])
    assert (got["tenant"], got["team"], got["ended_at"][0].day) == (["acme"], [""], 5)


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (f"{HEADER}\n{GOOD}", {"columns": {"tennant": "outcome"}}, "did you mean 'tenant'?"),
        (f"{HEADER}\n{GOOD}", {"columns": {"e2e_ms": "e2e_sm"}}, "did you mean 'e2e_ms'?"),
        (f"{HEADER}\n{GOOD}", {"columns": {"ttft_s": "e2e_ms"}}, "its name says ms"),
        (f"{HEADER}\n{GOOD}", {"constants": {"layer": "edge"}}, "--set layer is 'edge'"),
        (f"{HEADER}\n{GOOD}", {"constants": {"started_at": "2026-10-05"}}, "use --at"),
        ("ttft_ms,ttft_s\n1,2", {}, "all give ttft_ms"),
        ("ttft_ms,ttft_ms\n1,2", {}, "two columns are named"),
        ("t,running\n1,9", {}, "The columns are 't', 'running'"),
        (HEADER, {}, "no requests"),
        ("", {}, "no requests"),
    ],
)
def test_a_mistake_about_the_whole_file_is_named(table, options, cause):
    assert cause in refusal(table, **options)


def test_rows_with_no_times_end_at_the_given_instant_or_now():
    at = datetime(2026, 10, 31, 23, 59, 59, tzinfo=UTC)

    assert read("e2e_s\n5\n", at=at)["ended_at"] == [at]
    assert read("e2e_s\n5\n")["ended_at"] == [NOW]


def test_the_configuration_fills_gaps_from_what_set_gave():
    mapping = {"rules": [{"match": {"tenant": "acme"}, "set": {"priority": "P0"}}]}

    got = read(f"{HEADER}\n{GOOD}", mapping, constants={"tenant": "acme"})

    assert (got["priority"], got["cache"]) == (["P0"], ["prompt"])
    assert got.ids == read(f"{HEADER}\n{GOOD}", constants={"tenant": "acme"}).ids


def test_identical_rows_with_no_id_all_count_across_batches(monkeypatch):
    monkeypatch.setattr(grids, "BATCH_ROWS", 2)

    assert len(set(read("\n".join([HEADER, *[GOOD] * 5])).ids)) == 5


def test_a_run_local_id_does_not_join_requests_of_different_runs():
    def ids(*rows):
        return set(read("\n".join(["id,started_at,tenant,e2e_ms", *rows])).ids)

    first = ids("1,2026-10-05T09:30:00Z,acme,5")

    assert first == ids("1,2026-10-05T09:30:00Z,acme,6")
    assert not first & ids("1,2026-10-05T09:30:01Z,acme,5", "1,2026-10-05T09:30:00Z,globex,5")


def test_rows_with_no_times_are_not_shared_between_files():
    assert not set(read("id,e2e_ms\n1,5\n2,6").ids) & set(read("id,e2e_ms\n1,5\n2,7").ids)


def test_the_hash_is_frozen():
    tables = [f"{HEADER}\n{GOOD}", f"id,{HEADER}\nr1,{GOOD}", f"id,{HEADER}\n{'g' * 20},{GOOD}", "e2e_ms\n5"]

    assert [b"".join(read(table).ids[0]).hex() for table in tables] == [
        "bae71b2a28399fd8ac5266896ba63b76ac5266896ba63b76",
        "a85bdc8d2fffe5bdf0333dff7dd39aecf0333dff7dd39aec",
        "04c22198ea3e434367dc2334c9c0e0ea67dc2334c9c0e0ea",
        "22639ff0c5327eec327f5222854358de9e2090d8487e7237",
    ]


CELLS = st.sampled_from(
    [
        *(
            "",
            "ok",
            "0",
            "-0",
            "1",
            "1,5",
            "1.234",
            "1e308",
            "nan",
            "5 s",
            "s",
            "429",
            "true",
            "\x00",
            "١٢",
            "²",
        ),
        *("2026-10-05", "13/13/2026", "0001-01-01T00:00+23:00", "9999-12-31 23:59:59", "9" * 400, "45000"),
    ]
)
NAMES = (
    "id",
    "started_at",
    "ended_at",
    "first_token_at",
    "outcome",
    "status",
    "error",
    "ttft_ms",
    "e2e",
    "cost",
)


@given(st.lists(st.dictionaries(st.sampled_from([*NAMES, "input_tokens", "priority"]), CELLS), max_size=4))
def test_odd_cells_give_a_message_or_sound_rows(records):
    try:
        got = read(json.dumps(records), skip_invalid=True)
    except BadInput:
        return
    assert all(value is None or value >= 0 for name in ("ttft_us", "e2e_us", "cost") for value in got[name])
    assert all(2000 <= ended_at.year <= 2026 for ended_at in got["ended_at"])


@pytest.mark.parametrize("column", ["id", "request_id", "Request ID"])
def test_a_rows_id_is_kept_and_identifies_it_under_either_name(column):
    rows = read(f"{column},{HEADER}\nr-1,{GOOD}\n")

    assert rows["request_id"] == ["r-1"]
    assert rows["trace_id"] == read(f"id,{HEADER}\nr-1,{GOOD.replace('900', '901')}\n")["trace_id"]


def test_beside_an_id_the_request_id_is_only_stored():
    rows = read(f"id,request_id,{HEADER}\na,r-1,{GOOD}\nb,,{GOOD}\n")

    assert rows["request_id"] == ["r-1", ""]
    assert rows["trace_id"] == read(f"id,{HEADER}\na,{GOOD}\nb,{GOOD}\n")["trace_id"]


@pytest.mark.parametrize(
    ("table", "outcomes"),
    [
        ("e2e_ms,ttft_ms,result\n900,200,fine\n20,,broken", ["ok", "unknown"]),
        ("e2e_ms,status\n900,200\n20,", ["ok", "unknown"]),
        ("e2e_ms,input_tokens,output_tokens\n900,9,5\n900,0,0\n900,9,0", ["ok", "unknown", "incomplete"]),
        ("e2e_ms,error\n900,\n20,boom", ["ok", "error"]),
        ("e2e_ms\n900\n20", ["ok", "ok"]),
    ],
)
def test_ok_needs_a_sign_of_an_answer_where_the_table_could_show_one(table, outcomes):
    assert read(table)["outcome"] == outcomes


def test_a_table_may_begin_with_a_cell_of_empty_json():
    assert read("usage,e2e_ms\n{},900\n")["e2e_us"] == [900_000]
