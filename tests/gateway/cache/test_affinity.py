"""Where a request goes whose prompt a backend has read before."""

import pytest

from routing.affinity import is_worth_it
from routing.view import Backend, Speed
from tests.support.engine import answer_when_told
from tests.support.processes import eventually


def talk(system, question):
    return [{"role": "system", "content": system * 4000}, {"role": "user", "content": str(question)}]


@pytest.mark.parametrize("policy", ["shared-queue", "round-robin", "aging+fair+deadline-aware"])
def test_each_prefix_stays_with_its_backend(cached, engines, policy):
    gateway = cached([engines(), engines()], cache={"prompt": True}, policy=policy)

    used = {
        (system, gateway.ask(messages=talk(system, number)).headers["x-tailmark-backend"])
        for number, system in enumerate("xyxxyyxyyyxx")
    }

    assert used == {("x", "a"), ("y", "b")}


def test_a_request_does_not_wait_for_a_full_holder_to_save_less(cached, engines):
    holder = engines()
    gateway = cached([holder, engines()], cache={"prompt": True}, backend={"slots": 1})
    gateway.ask(messages=talk("x", 0))
    holder.behave = answer_when_told
    gateway.start(messages=talk("x", 1))
    eventually(lambda: holder.calls[1:])

    assert gateway.ask(messages=talk("x", 2)).headers["x-tailmark-backend"] == "b"


@pytest.mark.parametrize(
    ("holder", "wait_s", "is_worth"),
    [
        ({"active": 4, "slots": 4}, 0.5, True),
        ({"active": 4, "slots": 4}, 0.7, False),
        ({"active": 8, "slots": 64}, 0, True),
        ({"active": 12, "slots": 64}, 0, False),
    ],
)
def test_a_second_of_prefill_is_set_against_the_wait_and_the_crowding(holder, wait_s, is_worth):
    # Each neighbour costs a hundred steps 0.1 s.
    speed = Speed(0, 0.001, 0.01, 0.001)

    assert (
        is_worth_it(Backend("a", speed, 1, **holder), Backend("b", speed, 1, 64), 1000, 100, wait_s)
        is is_worth
    )
