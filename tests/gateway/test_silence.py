"""A backend that hangs is taken out though its callers give up first, and a healthy one never is."""

import pytest

from gateway import silence
from tests.support.engine import FORMATS, ROLE, answer, answer_when_told, pause_after_a_token, refuse
from tests.support.processes import eventually


@pytest.fixture(autouse=True)
def _no_quiet_time(monkeypatch):
    monkeypatch.setattr(silence, "_QUIET_S", 0)


@pytest.fixture
def short_patience(monkeypatch):
    monkeypatch.setattr(silence, "_PATIENCE_S", 0.05)


def leave(gateway, engine, times=3, **request):
    for _ in range(times):
        calls, records = len(engine.calls), len(gateway.spans)
        caller = gateway.connect(**request)
        eventually(lambda calls=calls: len(engine.calls) > calls)
        caller.close()
        gateway.records(records + 1)


def is_trial(call):
    return b"CANARY" not in call.written


def first_backend(gateway):
    return gateway.gateway.shared.fleet.upstreams["a"]


def is_out_after_its_trial(gateway):
    eventually(lambda: not first_backend(gateway).trial)
    return bool(first_backend(gateway).recovery)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("path", FORMATS)
def test_a_hung_backend_is_taken_out_though_its_callers_leave_first(
    serve, engines, short_patience, path, stream
):
    hung = engines(answer_when_told)
    gateway = serve(hung, engines())

    leave(gateway, hung, path=path, stream=stream)

    assert is_out_after_its_trial(gateway)
    assert gateway.ask(path, stream=False).headers["x-tailmark-backend"] == "b"


def test_one_that_sends_only_headers_is_out_after_three_deadlines_and_until_it_answers(
    serve, engines, short_patience
):
    hung = engines(lambda call: (call.begin(ROLE), call.hold()))
    gateway = serve(hung, engines())

    assert [gateway.ask(headers={"x-tailmark-deadline-ms": "200"}).status_code for _ in range(3)] == [504] * 3
    # The second trial is for letting it back, which its list of models must not do.
    eventually(lambda: sum(map(is_trial, hung.calls)) >= 2)
    assert gateway.ask().headers["x-tailmark-backend"] == "b"

    hung.behave = answer
    eventually(lambda: gateway.ask().headers["x-tailmark-backend"] == "a")


@pytest.mark.parametrize("stream", [True, False])
def test_an_impatient_caller_cannot_take_a_healthy_backend_out(serve, engines, stream):
    slow = engines(lambda call: (answer if is_trial(call) else answer_when_told)(call))
    gateway = serve(slow, engines(), backend={"model": "llama"})

    leave(gateway, slow, stream=stream)

    assert not is_out_after_its_trial(gateway)
    assert [(call.body["model"], call.body["max_tokens"]) for call in slow.calls[3:]] == [("llama", 1)]


def test_a_backend_that_is_busy_with_a_long_whole_answer_stays_in(serve, engines, monkeypatch):
    monkeypatch.setattr(silence, "_PATIENCE_S", 0)
    busy = engines(answer_when_told)
    gateway = serve(busy, engines())
    long = gateway.start(stream=False)
    eventually(lambda: busy.calls)
    leave(gateway, busy)
    eventually(lambda: is_trial(busy.calls[-1]))

    busy.calls[0].go_on.set()

    assert (long.result().status_code, is_out_after_its_trial(gateway)) == (200, False)


def test_a_backend_that_has_just_given_anybody_a_token_is_not_suspected(serve, engines, monkeypatch):
    monkeypatch.setattr(silence, "_QUIET_S", 3600)
    engine = engines(pause_after_a_token)
    gateway = serve(engine, engines())
    gateway.connect().recv(1)
    engine.behave = answer_when_told

    leave(gateway, engine, times=4)

    assert (first_backend(gateway).trial, len(engine.calls)) == (None, 5)


def test_a_lone_backend_is_sent_nothing_more_and_stays_in(serve, engines, short_patience):
    hung = engines(answer_when_told)
    gateway = serve(hung)

    leave(gateway, hung, times=4)

    assert (is_out_after_its_trial(gateway), len(hung.calls)) == (False, 4)


def test_leaving_requests_for_an_api_that_a_backend_lacks_does_not_take_it_out(serve, engines):
    engine = engines(lambda call: (refuse(501) if is_trial(call) else answer_when_told)(call))
    gateway = serve(engine, engines())

    leave(gateway, engine, path="/v1/embeddings")

    assert (is_out_after_its_trial(gateway), len(engine.calls)) == (False, 4)


def test_an_attempt_on_a_backend_that_is_found_hung_is_tried_elsewhere(serve, engines, monkeypatch):
    monkeypatch.setattr(silence, "_PATIENCE_S", 1)
    hung = engines(answer_when_told)
    gateway = serve(hung, engines())
    leave(gateway, hung)
    eventually(lambda: any(map(is_trial, hung.calls)))

    assert gateway.ask().headers["x-tailmark-backend"] == "b"
