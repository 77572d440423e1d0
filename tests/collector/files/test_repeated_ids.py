import io
import json
import random

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from collector.files import grids, records
from tests.support.files import read

HEADER = "request_id,started_at,status,e2e_ms,try,response_id,prompt"
ROW = "a,2026-10-05T09:30:00Z,429,5,1,r,Hello"


def test_a_row_that_two_joined_exports_both_hold_counts_once():
    got = read("\n".join([HEADER, ROW, HEADER, ROW]))

    assert got.ids == read(f"{HEADER}\n{ROW}").ids
    assert "copies of an earlier row with the same id: 1 row" in got.notes


@pytest.mark.parametrize(
    "change",
    [(":00Z", ":01Z"), ("429", "200"), (",5,", ",6,"), (",1,", ",2,"), (",r,", ",s,"), ("Hello", "Bye")],
)
def test_another_request_under_the_same_id_counts(change):
    assert len(set(read("\n".join([HEADER, ROW, ROW.replace(*change)])).ids)) == 2


def test_with_no_times_a_short_id_needs_a_duration_to_show_a_copy():
    tables = ["id,status\n1,200\n1,200", "id,e2e_ms\n1,5\n1,5", "id,status" + f"\n{'g' * 20},200" * 2]

    assert [len(read(each).ids) for each in tables] == [2, 1, 1]


def test_copies_are_found_however_far_apart(monkeypatch):
    monkeypatch.setattr(grids, "BATCH_ROWS", 7)
    ids = list(map(str, random.Random(1).choices(range(150), k=300)))

    got = read("id,e2e_ms\n" + "".join(f"{each},5\n" for each in ids))

    assert got["request_id"] == list(dict.fromkeys(ids))


@pytest.mark.parametrize("order", [1, -1])
def test_an_id_that_different_requests_share_proves_no_copy_anywhere_in_the_file(monkeypatch, order):
    monkeypatch.setattr(grids, "BATCH_ROWS", 2)
    rows = [*["a,429,1"] * 4, "b,200,900", "b,200,700"][::order]

    got = read("\n".join(["id,status,e2e_ms", *rows]))

    assert (len(set(got.ids)), got["outcome"].count("rejected")) == (6, 4)
    assert "3 rows repeated an earlier row in every cell" in got.notes


def test_a_session_keeps_its_requests_in_every_format():
    rows = [{"id": "a", "e2e_ms": each} for each in (1, 1, 2)]
    parquet, workbook, book = io.BytesIO(), io.BytesIO(), openpyxl.Workbook()
    pq.write_table(pa.Table.from_pylist(rows), parquet)
    for cells in (rows[0].keys(), *(row.values() for row in rows)):
        book.active.append(list(cells))
    book.save(workbook)

    for file in (json.dumps(rows), parquet.getvalue(), workbook.getvalue()):
        assert read(file)["e2e_us"] == [1000, 1000, 2000]


def test_a_record_is_a_copy_whatever_keys_its_neighbours_have(monkeypatch):
    monkeypatch.setattr(records, "BATCH_ROWS", 2)
    rows = [{"id": "a", "e2e_ms": 5}, {"id": "b", "e2e_ms": 5, "pod": "x"}, {"e2e_ms": 5, "id": "a"}]

    assert read(json.dumps(rows))["request_id"] == ["a", "b"]


def test_req_id_shows_a_copy_and_leaves_the_row_the_id_that_it_had_unread():
    table = "{},timestamp,status" + "\nr1,2026-10-05T09:30:00Z,500" * 2

    got = read(table.format("req_id"))

    assert (got["request_id"], got.ids) == (["r1"], read(table.format("remark")).ids[:1])
