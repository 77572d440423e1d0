"""Rows with no id that look like those of an earlier import."""

import pytest

from collector.files import overlap
from tests.collector.files.test_importing import count, listed, send


def log(rows, pod="a"):
    """Each row is a second, a status and perhaps a duration."""
    cells = ([*row.split(":"), ""] for row in rows.split())
    lines = (f"2026-10-15 10:00:{int(each[0]):02},{pod},{each[1]},{each[2]}" for each in cells)
    return "\n".join(["timestamp,pod,status,e2e_ms", *lines])


@pytest.fixture(autouse=True)
def several_parts(monkeypatch):
    monkeypatch.setattr(overlap, "_PART_ROWS", 2)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("first", "second", "requests"),
    [
        ("1:200 2:503 3:200 4:200", "3:200 4:200 4:200 5:503", 6),
        ("1:200:900 2:200:800", "2:200:800 3:503:5", 3),
        ("1:200:900 3:200:800 5:200:700", "1:200:900 2:503:5 3:200:800 6:200:600", None),
        ("1:200:900 3:200:800", "1:200:900 2:503:5 3:200:800 4:200:600", 4),
        ("1:200 3:200", "2:200 4:200", 4),
        ("5:503 5:503 5:503 6:200", "5:503 5:503 5:503 7:200", None),
        ("5:503:1 5:503:1 6:200:900", "5:503:1 5:503:1", None),
        ("1:200 2:503 3:200", "1:200 2:503 2:503 3:200", None),
    ],
)
def test_exports_of_one_log_count_once_and_files_that_may_be_two_logs_are_refused(
    api, first, second, requests, order
):
    first, second = [first, second][::order]
    send(api, log(first))

    answer = send(api, log(second), 200 if requests else 409)

    assert count(api) == (requests or len(first.split()))
    assert requests or "--keep-both" in answer["detail"]


@pytest.mark.parametrize(
    ("params", "requests"),
    [({"if_imported": "keep-both"}, 8), ({"set": "replica=b"}, 8), ({"if_imported": "count-once"}, 5)],
)
def test_each_advice_does_what_it_says_and_only_once(api, params, requests):
    send(api, log("5:503 5:503 5:503 6:200"))

    for _ in range(2):
        send(api, log("5:503 5:503 5:503 7:200", "b"), **params)

    assert count(api) == requests


def test_overlapping_exports_with_ids_count_once_even_with_keep_both(api):
    def export(*seconds):
        return "\n".join(["id,timestamp,status", *(f"r{n},2026-10-15 10:00:0{n},200" for n in seconds)])

    for rows in (export(1, 2), export(2, 3)):
        send(api, rows, if_imported="keep-both")

    assert count(api) == 3


@pytest.mark.parametrize("second", ["500,900", "200,15"])
@pytest.mark.parametrize(("flag", "requests"), [("keep-both", 6), ("count-once", 5)])
def test_two_servers_that_number_their_own_requests_lose_none_unasked(api, second, flag, requests):
    def export(first_s, middle):
        rows = [f"1,10:00:0{first_s},200,900", f"2,10:00:05,{middle}", f"3,10:00:1{first_s},200,900"]
        return "\n".join(
            ["id,timestamp,status,e2e_ms", *(row.replace(",10", ",2026-10-15 10") for row in rows)]
        )

    send(api, export(1, "200,900"))

    assert "with other results" in send(api, export(2, second), 409)["detail"]
    send(api, export(2, second), if_imported=flag)
    assert count(api) == requests


def test_keep_both_stores_a_log_that_differs_only_in_what_is_not_read(api, workplace):
    for pod in "ab":
        (workplace.folder / f"{pod}.csv").write_text(log("5:503 5:503", pod))
    command = ("import", "a.csv", "b.csv", "--server", str(api.base_url))

    assert "add --keep-both" in workplace.run(*command).stdout
    for _ in range(2):
        workplace.run(*command, "--keep-both")

    assert (count(api), len(listed(api))) == (4, 2)
