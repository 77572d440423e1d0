-- One row for each span that says something about an LLM request; sla/spans.py explains the columns.
-- Stitching supersedes the rows of related spans, so any question is one scan of this table.
-- A merge costs about as much as the inserts that it joins, so the busy tables merge more parts at once and
-- keep no column statistics, which only joins would use.
-- shard by: cityHash64(trace_id)
CREATE TABLE IF NOT EXISTS spans (
    ended_at DateTime64(6, 'UTC') CODEC(T64, ZSTD(1)),
    trace_id FixedString(16) CODEC(NONE),
    span_id FixedString(8) CODEC(NONE),
    source LowCardinality(String),
    parent_id FixedString(8),
    service LowCardinality(String),
    response_id String CODEC(ZSTD(1)),
    role LowCardinality(String),
    layer LowCardinality(String),
    endpoint LowCardinality(String),
    model LowCardinality(String),
    provider LowCardinality(String),
    priority LowCardinality(String),
    tenant LowCardinality(String),
    team LowCardinality(String),
    feature LowCardinality(String),
    request_class LowCardinality(String),
    replica LowCardinality(String),
    region LowCardinality(String),
    pool LowCardinality(String),
    service_tier LowCardinality(String),
    outcome LowCardinality(String),
    status Nullable(UInt16),
    queue_wait_us Nullable(Int64) CODEC(T64, LZ4),
    ttft_us Nullable(Int64) CODEC(T64, LZ4),
    e2e_us Nullable(Int64) CODEC(T64, LZ4),
    deadline_us Nullable(Int64),
    input_tokens Nullable(UInt32) CODEC(T64, LZ4),
    output_tokens Nullable(UInt32) CODEC(T64, LZ4),
    cached_tokens Nullable(UInt32) CODEC(T64, LZ4),
    cache LowCardinality(String),
    cost Nullable(Float64),
    fallback_tier LowCardinality(String),
    hedged Nullable(Bool),
    cold_start Nullable(Bool),
    streamed Nullable(Bool),
    preemptions Nullable(UInt32),
    stages_us Map(LowCardinality(String), Int64),
    dialect LowCardinality(String),
    ttft_source LowCardinality(String),
    derived Array(LowCardinality(String)),
    notes Array(LowCardinality(String)),
    received_at DateTime64(6, 'UTC'),
    import_id LowCardinality(String),
    -- The store's own clock, for the change feed.
    written_at DateTime64(6, 'UTC') DEFAULT now64(6),
    -- The highest wins: the latest stitched row, else the first one received live, else the first imported.
    version UInt64 DEFAULT bitShiftLeft(toUInt64(if(import_id = '', 2, 1)), 60) - toUnixTimestamp64Micro(written_at),
    stitched Bool DEFAULT false,
    -- This row stands for a request.
    counted Bool DEFAULT role IN ('call', 'envelope'),
    -- A failed call whose parent may yet show that a retry answered the request.
    maybe_attempt Bool DEFAULT role = 'call' AND outcome != 'ok' AND import_id = '' AND notEmpty(parent_id),
    inner_layers Array(LowCardinality(String)),
    -- Empty when the request was its own only attempt.
    attempts Array(Tuple(
        model String, provider String, replica String, outcome String, status Nullable(UInt16),
        offset_us Int64, e2e_us Nullable(Int64)
    )),
    INDEX by_written_at written_at TYPE minmax GRANULARITY 1
)
ENGINE = ReplacingMergeTree(version)
PARTITION BY toYYYYMM(ended_at)
ORDER BY (toStartOfMinute(ended_at), trace_id, span_id, source)
SETTINGS $durable, auto_statistics_types = '', merge_selector_base = 30, merge_max_block_size = 32768;

-- Spans as they were observed, wherever the row in spans may give way to another: each one that stitching
-- supersedes is copied here first, and each imported one is written here too.
-- shard by: cityHash64(trace_id)
CREATE TABLE IF NOT EXISTS originals (
    ended_at DateTime64(6, 'UTC') CODEC(T64, ZSTD(1)),
    trace_id FixedString(16) CODEC(NONE),
    span_id FixedString(8) CODEC(NONE),
    source LowCardinality(String),
    parent_id FixedString(8),
    service LowCardinality(String),
    response_id String CODEC(ZSTD(1)),
    role LowCardinality(String),
    layer LowCardinality(String),
    endpoint LowCardinality(String),
    model LowCardinality(String),
    provider LowCardinality(String),
    priority LowCardinality(String),
    tenant LowCardinality(String),
    team LowCardinality(String),
    feature LowCardinality(String),
    request_class LowCardinality(String),
    replica LowCardinality(String),
    region LowCardinality(String),
    pool LowCardinality(String),
    service_tier LowCardinality(String),
    outcome LowCardinality(String),
    status Nullable(UInt16),
    queue_wait_us Nullable(Int64) CODEC(T64, LZ4),
    ttft_us Nullable(Int64) CODEC(T64, LZ4),
    e2e_us Nullable(Int64) CODEC(T64, LZ4),
    deadline_us Nullable(Int64),
    input_tokens Nullable(UInt32) CODEC(T64, LZ4),
    output_tokens Nullable(UInt32) CODEC(T64, LZ4),
    cached_tokens Nullable(UInt32) CODEC(T64, LZ4),
    cache LowCardinality(String),
    cost Nullable(Float64),
    fallback_tier LowCardinality(String),
    hedged Nullable(Bool),
    cold_start Nullable(Bool),
    streamed Nullable(Bool),
    preemptions Nullable(UInt32),
    stages_us Map(LowCardinality(String), Int64),
    dialect LowCardinality(String),
    ttft_source LowCardinality(String),
    derived Array(LowCardinality(String)),
    notes Array(LowCardinality(String)),
    received_at DateTime64(6, 'UTC'),
    import_id LowCardinality(String),
    version UInt64
)
ENGINE = ReplacingMergeTree(version)
PARTITION BY toYYYYMM(ended_at)
ORDER BY (toStartOfMinute(ended_at), trace_id, span_id, source, import_id)
SETTINGS $durable, auto_statistics_types = '', merge_selector_base = 30, merge_max_block_size = 32768;

-- The ids of all other spans, through which calls find their parents.
-- shard by: cityHash64(trace_id)
CREATE TABLE IF NOT EXISTS links (
    ended_at DateTime64(6, 'UTC') CODEC(T64, ZSTD(1)),
    trace_id FixedString(16),
    span_id FixedString(8) CODEC(NONE),
    source LowCardinality(String),
    parent_id FixedString(8),
    service LowCardinality(String),
    scope LowCardinality(String),
    e2e_us Nullable(Int64) CODEC(T64, LZ4),
    written_at DateTime64(6, 'UTC') DEFAULT now64(6),
    INDEX by_written_at written_at TYPE minmax GRANULARITY 1
)
ENGINE = ReplacingMergeTree(written_at)
PARTITION BY toYYYYMM(ended_at)
ORDER BY (toStartOfMinute(ended_at), trace_id, span_id, source)
TTL toDateTime(written_at) + INTERVAL 45 DAY
SETTINGS $durable, auto_statistics_types = '', merge_selector_base = 30, merge_max_block_size = 32768;

-- When somebody was listening: each unbroken run of a collector, and the time that each import spans.
-- shard by: cityHash64(witness)
CREATE TABLE IF NOT EXISTS coverage (
    witness String,
    since DateTime64(6, 'UTC'),
    until DateTime64(6, 'UTC')
)
ENGINE = ReplacingMergeTree(until)
ORDER BY (witness, since)
SETTINGS $durable;
