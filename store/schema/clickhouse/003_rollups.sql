-- A cache of sums and histograms for charts; store/facts.py explains the columns. Rows are never changed:
-- a bucket is built afresh under a new build number, and counts only while rollup_builds names that number.
-- shard by: build
CREATE TABLE IF NOT EXISTS rollups (
    grain_s UInt32,
    facet LowCardinality(String),
    bucket DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    build UInt64 CODEC(ZSTD(1)),
    endpoint LowCardinality(String),
    model LowCardinality(String),
    provider LowCardinality(String),
    priority LowCardinality(String),
    tenant LowCardinality(String),
    team LowCardinality(String),
    feature LowCardinality(String),
    request_class LowCardinality(String),
    layer LowCardinality(String),
    inner_layers Array(LowCardinality(String)),
    outcome LowCardinality(String),
    status Nullable(UInt16),
    replica LowCardinality(String),
    region LowCardinality(String),
    pool LowCardinality(String),
    cache LowCardinality(String),
    fallback_tier LowCardinality(String),
    hedged Nullable(Bool),
    cold_start Nullable(Bool),
    prompt_size LowCardinality(String),
    hop LowCardinality(String),
    attempt_model LowCardinality(String),
    attempt_provider LowCardinality(String),
    attempt_outcome LowCardinality(String),
    attempt_status Nullable(UInt16),
    sum_requests UInt64,
    sum_input_tokens Nullable(UInt64),
    sum_output_tokens Nullable(UInt64),
    sum_cached_tokens Nullable(UInt64),
    sum_cost Nullable(Float64),
    sum_preemptions Nullable(UInt64),
    sum_preempted Nullable(UInt64),
    sum_knows_preemptions UInt64,
    sum_with_deadline UInt64,
    sum_on_time UInt64,
    sum_late UInt64,
    sum_deadline_cost Nullable(Float64),
    sum_deadline_costed UInt64,
    sum_knows_cache UInt64,
    sum_prompt_hits UInt64,
    sum_semantic_hits UInt64,
    sum_template_hits UInt64,
    sum_hop_us Nullable(Float64),
    worst_ttft Nullable(Float64),
    worst_queue_wait Nullable(Float64),
    worst_e2e Nullable(Float64),
    worst_tps Nullable(Float64),
    ttft_bins Array(Int16),
    ttft_counts Array(UInt32) CODEC(T64, LZ4),
    queue_wait_bins Array(Int16),
    queue_wait_counts Array(UInt32) CODEC(T64, LZ4),
    e2e_bins Array(Int16),
    e2e_counts Array(UInt32) CODEC(T64, LZ4),
    tps_bins Array(Int16),
    tps_counts Array(UInt32) CODEC(T64, LZ4),
    hop_bins Array(Int16),
    hop_counts Array(UInt32) CODEC(T64, LZ4)
)
ENGINE = MergeTree
PARTITION BY toYYYYMM(bucket)
ORDER BY (grain_s, facet, bucket)
SETTINGS $durable, index_granularity = 1024, min_bytes_for_wide_part = 2000000;

-- The build that stands for each bucket, written after its rows. Build 0 says that the bucket is stale.
-- shard by: cityHash64(bucket)
CREATE TABLE IF NOT EXISTS rollup_builds (
    grain_s UInt32,
    bucket DateTime64(6, 'UTC'),
    version UInt64,
    build UInt64
)
ENGINE = ReplacingMergeTree(version)
ORDER BY (grain_s, bucket)
SETTINGS $durable;
