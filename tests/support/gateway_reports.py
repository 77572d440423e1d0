"""Gateways' reports for tests."""

from gateway.reports import GatewayReport


def report(run=1, name="edge:4400", started_s_ago=7200, *, stopped=False, waiting=0, slots=8, **route):
    """One route, `chat`, with one backend, `gpu`."""
    queues = [{"priority": "P0", "waiting": waiting, "longest_wait_s": 2}] if waiting else []
    backend = {"name": "gpu", "health": "in", "slots": slots, "active": 2}
    return GatewayReport(
        run=f"{run:08x}" * 4,
        name=name,
        started_s_ago=started_s_ago,
        stopped=stopped,
        routes=[{"name": "chat", "tiers": [["gpu"]], "queues": queues} | route],
        backends=[backend | {"failures_in_a_row": 0, "answered_s_ago": 1}],
    )
