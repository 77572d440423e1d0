"""Simulated requests for the dashboards' benchmark, generated inside ClickHouse."""

from datetime import timedelta

from core.time import Period, duration_us, epoch_us
from store.clickhouse import Store
from store.coverage import record_coverage

_PER_INSERT = 500_000

# 12 tenants, 6 features and 2 models for each feature give 144 combinations of the filters, in every hour.
# Each value is a hash of the row's number, so a size always gives the same requests.
_INSERT = """
INSERT INTO spans (
    ended_at, trace_id, span_id, service, role, layer, dialect, endpoint, model, provider, priority, tenant,
    team, feature, request_class, replica, region, pool, outcome, status, queue_wait_us, ttft_us, e2e_us,
    deadline_us, input_tokens, output_tokens, cached_tokens, cache, cost, fallback_tier, hedged, cold_start,
    streamed, preemptions, stages_us, error_type, predicted_us, wasted_us, received_at, written_at
)
WITH
    (salt -> (cityHash64(number, salt) % 1000000 + 0.5) / 1000000) AS uniform,
    (salt -> sqrt(-2 * log(uniform(salt))) * cos(2 * pi() * uniform(salt + 100))) AS normal,
    fromUnixTimestamp64Micro({start_us} + toInt64(number * {gap_us}), 'UTC') AS at,
    1 + toUInt8(6 * uniform(1)) AS kind,
    toUInt8(12 * pow(uniform(2), 1.5)) AS customer,
    toUInt8(8 * uniform(3)) AS machine,
    toDayOfYear(at) % 9 = 0 AND toHour(at) = 14 AS crowded,
    uniform(4) AS rng,
    multiIf(rng < 0.0004, 500, rng < 0.003, 400, crowded AND rng < 0.15, 429, 200) AS code,
    code = 200 AS ok,
    toUInt32(1200 * exp(normal(5))) AS prompt,
    toUInt32(2 + 160 * exp(0.6 * normal(6))) AS answer,
    multiIf(uniform(7) < 0.35, 'prompt', uniform(7) < 0.45, 'template', 'miss') AS hit,
    toUInt32(if(hit = 'miss', 0, prompt * 0.7)) AS cached,
    uniform(8) < 0.001 AS cold,
    toInt64(8000 * exp(0.4 * normal(9))) AS auth_us,
    toInt64(12000 * exp(0.4 * normal(10))) AS routing_us,
    toInt64(if(crowded, 2000000, 15000) * exp(normal(11))) AS wait_us,
    auth_us + routing_us + wait_us + toInt64(60000 + (prompt - cached) * 60 + cold * 3000000) AS first_us
SELECT
    at, sipHash128(number), reinterpretAsFixedString(bitOr(cityHash64(number), 0xff00000000000000)),
    'simulated-gateway', 'envelope', 'gateway', 'simulated',
    ['chat', 'chat', 'search', 'search', 'agents', 'chat'][kind],
    ['llama-70b', 'qwen-32b', 'mistral-24b'][1 + (kind + machine % 2) % 3], 'vllm',
    ['P0', 'P0', 'P1', 'P1', 'P1', 'P2'][kind], concat('tenant-', toString(customer)),
    ['support', 'sales', 'knowledge', 'knowledge', 'platform', 'analytics'][kind],
    ['assistant', 'drafts', 'answers', 'rerank', 'coder', 'summaries'][kind],
    ['interactive', 'interactive', 'interactive', 'agentic', 'agentic', 'batch'][kind],
    concat('gpu-', toString(machine)), 'eu-west', if(machine < 6, 'on-demand', 'spot'),
    transform(code, [200, 400, 429], ['ok', 'client_error', 'rejected'], 'error'), code,
    if(ok, wait_us, NULL), if(ok, first_us, NULL),
    if(ok, first_us + toInt64(answer * 16000 * exp(0.15 * normal(12))), auth_us + routing_us),
    if(kind = 6, 300000000, 20000000), prompt, if(ok, answer, NULL), if(ok, cached, NULL), if(ok, hit, ''),
    if(ok, (prompt * 0.6 + answer * 2.4) / 1e6, NULL), if(uniform(13) < 0.004, '1', '0'),
    kind <= 2 AND uniform(14) < 0.02, cold, true, crowded AND uniform(15) < 0.1,
    map('auth', auth_us, 'routing', routing_us),
    transform(code, [429, 500], ['queue_full', 'backend_failed'], ''),
    first_us + toInt64(answer * 16000), if(uniform(13) < 0.004, 500000, 0), at, toStartOfMinute(at)
FROM numbers({first}, {count})
"""


def fill(store: Store, period: Period, requests: int) -> None:
    """Spread `requests` evenly over `period`, as if each had been received when it ended."""
    gap_us = duration_us(period.length) / requests
    for first in range(0, requests, _PER_INSERT):
        count = min(_PER_INSERT, requests - first)
        store.execute(
            _INSERT.format(start_us=epoch_us(period.start), gap_us=gap_us, first=first, count=count)
        )
    record_coverage(store, "benchmark", Period(period.start, period.end + timedelta(hours=1)))
