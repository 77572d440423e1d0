-- For people's own SQL and Grafana. Its columns are a promise; the tables behind it are not.
CREATE OR REPLACE VIEW requests AS
SELECT
    ended_at,
    ended_at - toIntervalMicrosecond(e2e_us) AS started_at,
    lower(hex(s.trace_id)) AS trace_id,
    lower(hex(s.span_id)) AS span_id,
    nullIf(s.service, '') AS service,
    nullIf(s.endpoint, '') AS endpoint,
    nullIf(s.model, '') AS model,
    nullIf(s.provider, '') AS provider,
    priority,
    nullIf(s.tenant, '') AS tenant,
    nullIf(s.team, '') AS team,
    nullIf(s.feature, '') AS feature,
    nullIf(s.request_class, '') AS request_class,
    nullIf(s.replica, '') AS replica,
    nullIf(s.region, '') AS region,
    nullIf(s.pool, '') AS pool,
    nullIf(s.service_tier, '') AS service_tier,
    layer,
    inner_layers,
    outcome,
    status,
    queue_wait_us / 1000 AS queue_wait_ms,
    ttft_us / 1000 AS ttft_ms,
    e2e_us / 1000 AS e2e_ms,
    if(
        (output_tokens - if(reasoning_streamed, 0, ifNull(reasoning_tokens, 0)) AS timed_tokens) >= 2 AND e2e_us > ttft_us
        AND NOT ifNull(several_choices, false),
        (timed_tokens - 1) * 1e6 / (e2e_us - ttft_us), NULL
    ) AS tps,
    input_tokens,
    output_tokens,
    cached_tokens,
    nullIf(s.cache, '') AS cache,
    deadline_us / 1000 AS deadline_ms,
    cost,
    nullIf(s.fallback_tier, '') AS fallback_tier,
    hedged,
    cold_start,
    streamed,
    preemptions,
    mapApply((name, us) -> (name, us / 1000), stages_us) AS stages_ms,
    greatest(s.service != 'tailmark-gateway' OR s.replica != '', length(s.attempts)) AS attempts,
    longest_stall_us / 1000 AS longest_stall_ms,
    reasoning_tokens,
    reasoning_streamed,
    nullIf(s.request_id, '') AS request_id,
    several_choices,
    nullIf(s.error_type, '') AS error_type,
    predicted_us / 1000 AS predicted_ms,
    if(
        outcome IN ('ok', 'timeout') OR (outcome = 'cancelled' AND e2e_us > 1.25 * predicted_us),
        (e2e_us - predicted_us) / 1000, NULL
    ) AS prediction_error_ms,
    wasted_us / 1000 AS wasted_ms
FROM spans AS s FINAL
WHERE counted;
