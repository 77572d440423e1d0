"""Whether a request should go to the backend that has the start of its prompt in its cache."""

from routing.view import Backend

# Smaller differences are noise in the learned speeds.
_NOISE_S = 0.02
# An engine with no `slots` queues where the gateway cannot see it, so its lead in requests is bounded too.
_MOST_LEAD = 8


def is_worth_it(holder: Backend, usual: Backend, held_tokens: int, steps: float, extra_wait_s: float) -> bool:
    """Both are timed at the holder's speed, as the one that gets such requests looks quicker than it is."""
    speed, others = holder.speed, usual.active / (usual.replicas or 1)
    if holder.active > 2 * others + _MOST_LEAD and holder.active > others + usual.waiting:
        return False
    saved_s = held_tokens * speed.prefill_token_s
    cost_s = extra_wait_s + steps * speed.crowding_s * (holder.active - others)
    return cost_s <= saved_s + _NOISE_S if holder.active < holder.slots else 0 < cost_s < saved_s
