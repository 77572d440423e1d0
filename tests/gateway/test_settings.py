import pytest
from pydantic import ValidationError

from routing.policy import Tuning

URL = "http://127.0.0.1:1/v1"


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"policy": "priority+preempt"}, "cannot run preempt"),
        ({"policy": "fcfs+budget-aware"}, "needs an order with priorities"),
        ({"tuning": {"user": "replica"}}, "cannot choose by replica"),
        ({"backend": {"match": {"outcome": "ok"}}}, "cannot choose by outcome"),
        ({"backend": {"api_key": "a\r\nb: c"}}, "printable"),
        ({"backend": {"url": f"{URL}/chat/completions/"}}, "remove /chat/completions"),
        ({"top": {"routes": [{"name": "r", "tiers": ["a"]}]}}, "a list of lists"),
        ({"keys": [{"key": " "}]}, "is empty"),
        ({"keys": [{"key": "k"}, {"key": "k", "name": "other"}]}, "the same key"),
        ({"top": {"routes": []}}, "no route leads"),
        ({"top": {"routes": [{"name": "r", "tiers": [["aa"]]}]}}, "did you mean 'a'"),
        ({"top": {"routes": [{"name": "r", "tiers": [["a"], ["a"]]}]}}, "twice"),
    ],
)
def test_what_the_gateway_would_not_honour_is_refused(settings, written, message):
    with pytest.raises(ValidationError, match=message):
        settings(URL, **written)


def test_a_plans_policy_and_whole_tuning_can_be_pasted(settings):
    tuning = Tuning(urgent={"priority": "P1"}, reserved_share=0.5)

    (route,) = settings(
        URL, policy="priority+least-loaded+reserve", tuning=tuning.model_dump(mode="json")
    ).routes

    assert (route.policy, route.tuning) == ("priority+least-loaded+reserve", tuning)
