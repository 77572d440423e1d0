"""The month is judged half way through, on 1,000 requests. 99% allows 10 misses so far, and 95% allows 50."""

from datetime import timedelta

import pytest

from sla.stakes import exposures, weights
from sla.terms import terms_for_month
from tests.support.contracts import contract, judge
from tests.support.requests import NOON, put, request

NOW = NOON + timedelta(days=1)
TIERS = [{"below": 99, "percent": 10}, {"below": 95, "percent": 25}]
FIRST_TOKEN = {"name": "ttft", "measure": "ttft", "at_most": "1s", "target": 99, "credits": TIERS}


def exposed(store, name, misses, **terms):
    put(store, [request(tenant=name, ttft_ms=2000 if number < misses else 100) for number in range(1000)])
    own = contract(FIRST_TOKEN, name=name, match={"tenant": name}, **{"fee": 1000, "currency": "EUR"} | terms)
    results = {each.name: each for each in judge(store, own, now=NOW).objectives}
    return list(exposures(terms_for_month(own, "2026-10"), results, NOW))


@pytest.mark.parametrize(
    ("misses", "expected"),
    [
        (4, []),
        (8, [(0, 100, 2)]),
        # Under the tier now, but the second half of the month can lift it out.
        (15, [(0, 100, 0)]),
        (22, []),
        (40, [(100, 250, 10)]),
        (120, []),
    ],
)
def test_only_a_tier_that_is_near_and_can_still_be_avoided_is_at_stake(store, misses, expected):
    found = exposed(store, "acme", misses)

    assert [(each.before.amount, each.after.amount, round(each.misses_left)) for each in found] == expected


def test_a_credit_that_is_at_its_cap_has_nothing_more_at_stake(store):
    assert exposed(store, "acme", 40, credit_cap=10) == []


@pytest.mark.parametrize(("currency", "expected"), [("EUR", [0.2, 1]), ("JPY", [1, 0.5])])
def test_a_miss_weighs_its_credit_over_the_misses_left_and_currencies_are_not_mixed(
    store, currency, expected
):
    # 100 over 3 misses, and 1,000 over 6. As percentages, 10 over each.
    found = exposed(store, "small", 8) + exposed(store, "large", 5, fee=10_000, currency=currency)

    assert weights(found) == pytest.approx(expected)
