"""A real `tailmark serve`, killed between a trigger and its resolve."""

from datetime import UTC, datetime

from tests.support.otlp import send, span
from tests.support.processes import eventually
from tests.support.receivers import ROUTING_KEY


def test_a_page_is_sent_once_and_resolved_after_a_kill(workplace, services):
    workplace.configure(f"""
alerts:
  evaluate_every: 500ms
  delay: 0s
  receivers:
    oncall: {{type: pagerduty, routing_key: {ROUTING_KEY}, url: "{services.url}/pagerduty"}}
    hook: {{type: webhook, url: "{services.url}/hook"}}
  rules:
    - {{name: slow, measure: ttft, above: 2s, window: 2s, for: 1s, keep_firing_for: 0s}}
""")
    server = workplace.serve()
    began = datetime.now(UTC).isoformat()

    def traffic_until(ttft_ms, done):
        def step():
            send(
                server.http, [span(datetime.now(UTC), ttft_ms=ttft_ms) for _ in range(10)]
            ).raise_for_status()
            return done()

        eventually(step)

    def statuses():
        return [each["status"] for each in server.http.get("/api/v1/alerts/deliveries").json()["deliveries"]]

    traffic_until(2500, lambda: statuses() == ["sent"] * 2)
    assert len(services.open_incidents) == 1
    server.kill()
    server.start()
    assert "firing" in workplace.run("alerts", "list").stdout
    workplace.run("alerts", "silence", "add", "endpoint=chat", "--for", "1h", "--reason", "mending it")
    traffic_until(100, lambda: statuses() == ["sent"] * 4)

    assert services.open_incidents == set()
    assert [event["event_action"] for event in services.bodies("pagerduty")] == ["trigger", "resolve"]
    assert services.heard() == [("firing", "slow"), ("resolved", "slow")]
    (episode,) = workplace.json("alerts", "replay", "--from", began)["episodes"]
    assert (episode["rule"], episode["labels"]) == ("slow", {"endpoint": "chat"})
    assert ROUTING_KEY not in server.output()
