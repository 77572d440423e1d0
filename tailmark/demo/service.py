"""The simulated fleet and its callers, which the history and the live traffic share."""

from dataclasses import dataclass

REPLICAS = ("gpu-a", "gpu-b", "gpu-c")
POOLS = ("on-demand", "on-demand", "spot")
# A backend of the gateway has one model, so the live requests all get this one.
MODEL = "llama-70b"
SLOTS_PER_REPLICA = 3
OVERHEAD_S = 0.06
PREFILL_TOKENS_PER_S = 12_000
DECODE_TOKENS_PER_S = 62
# How often a prompt is found in the cache, and how much of it.
PROMPT_HIT_RATE, CACHED_SHARE = 0.42, 0.75
# The log-normal spread of the token counts.
INPUT_SPREAD, OUTPUT_SPREAD = 0.55, 0.5


@dataclass(frozen=True)
class Stream:
    """One kind of request. Token counts are medians."""

    tenant: str
    team: str
    endpoint: str
    feature: str
    request_class: str
    priority: str
    model: str
    per_minute: float
    input_tokens: int
    output_tokens: int
    deadline_s: float


STREAMS = (
    Stream("acme", "support", "chat", "assistant", "interactive", "P0", "llama-70b", 3.0, 1200, 170, 20),
    Stream("globex", "sales", "chat", "assistant", "interactive", "P0", "llama-70b", 1.5, 1000, 150, 20),
    Stream("acme", "knowledge", "search", "answers", "agentic", "P1", "qwen-32b", 1.8, 3200, 110, 30),
    Stream("globex", "analytics", "chat", "summaries", "batch", "P2", "llama-70b", 0.6, 4500, 420, 300),
)
