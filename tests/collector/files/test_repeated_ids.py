import random

import pytest

from collector.files import grids
from tests.support.files import read

HEADER = "request_id,started_at,status,e2e_ms,attempt,response_id,exported_on"
ROW = "a,2026-10-05T09:30:00Z,429,5,1,r,Monday"


def test_a_row_that_two_joined_exports_both_hold_counts_once():
    got = read("\n".join([HEADER, ROW, HEADER, ROW.replace("Monday", "Friday")]))

    assert got.ids == read(f"{HEADER}\n{ROW}").ids
    assert "copies of an earlier row with the same id: 1 row" in got.notes


@pytest.mark.parametrize(
    "change", [(":00Z", ":01Z"), ("429", "200"), (",5,", ",6,"), (",1,", ",2,"), (",r,", ",s,")]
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
