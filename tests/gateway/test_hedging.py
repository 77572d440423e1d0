import pytest

from tests.support.engine import FORMATS, answer, answer_when_told, refuse
from tests.support.processes import eventually

SOON = {"policy": "round-robin+hedge", "tuning": {"hedge_after": "20ms"}}


def opens_and_stalls(call):
    call.begin(call.opening or b" ")
    call.hold()


@pytest.mark.parametrize("path", FORMATS)
@pytest.mark.parametrize("stream", [True, False])
def test_the_first_content_wins_the_other_is_closed_and_it_is_one_request(serve, engines, path, stream):
    stalled, quick = engines(opens_and_stalls), engines()
    gateway = serve([stalled, quick], **SOON)
    streams = stream and "embeddings" not in path

    got = gateway.ask(path, stream=streams, stream_options={"include_usage": True})

    opening, token, ending, whole = FORMATS[path]
    assert got.content == opening + 3 * token + ending if streams else got.json() == whole
    (record,) = gateway.records()
    assert (record["outcome"], record["replica"], record["hedged"]) == ("ok", "b", True)
    assert [(each["replica"], each["outcome"]) for each in record["attempts"]] == [
        ("a", "cancelled"),
        ("b", "ok"),
    ]
    eventually(lambda: stalled.calls and stalled.calls[0].left.is_set())


@pytest.mark.parametrize("copy_does", [answer_when_told, refuse(500), refuse(400)])
def test_the_first_attempt_still_wins_over_a_copy_that_is_slower_or_fails(serve, engines, copy_does):
    first, other = engines(answer_when_told), engines(copy_does)
    gateway = serve([first, other], **SOON)
    asked = gateway.start()
    eventually(
        lambda: first.calls and other.calls and (copy_does is answer_when_told or gateway.admitted() == 1)
    )

    first.calls[0].go_on.set()

    assert (asked.result().status_code, asked.result().headers["x-tailmark-backend"]) == (200, "a")
    assert [(record["outcome"], record["replica"]) for record in gateway.records()] == [("ok", "a")]


def test_when_both_fail_the_request_is_tried_again(serve, engines):
    def fails_when_told(call):
        call.hold()
        refuse(500)(call)

    first, copy = engines(fails_when_told), engines(fails_when_told)
    gateway = serve([first, copy], engines(), **SOON)
    asked = gateway.start()

    for engine in (copy, first):
        eventually(lambda engine=engine: engine.calls)[0].go_on.set()

    assert asked.result().headers["x-tailmark-backend"] == "c"


def test_a_caller_that_leaves_frees_both_backends(serve, engines):
    both = [engines(answer_when_told), engines(answer_when_told)]
    gateway = serve(both, **SOON)
    caller = gateway.connect()
    eventually(lambda: all(engine.calls for engine in both))

    caller.close()

    eventually(lambda: all(engine.calls[0].left.is_set() for engine in both))
    assert gateway.outcomes() == ["cancelled"]


def test_a_tier_of_one_is_hedged_on_the_next(serve, engines):
    gateway = serve(engines(answer_when_told), engines(answer), **SOON)

    assert gateway.ask().headers["x-tailmark-tier"] == "1"


@pytest.mark.parametrize(
    "asked",
    [{"headers": {"x-tailmark-priority": "batch"}}, {"path": "/v1/responses", "previous_response_id": "r"}],
)
def test_batch_and_a_continued_response_get_no_copy(serve, engines, asked):
    other = engines()
    gateway = serve([engines(answer_when_told), other], deadline="300ms", **SOON)

    assert (gateway.ask(**asked).status_code, other.calls) == (504, [])
