ALTER TABLE spans
ADD COLUMN IF NOT EXISTS predicted_us Nullable(Int64) AFTER deadline_us,
ADD COLUMN IF NOT EXISTS wasted_us Nullable(Int64) AFTER deadline_us,
ADD COLUMN IF NOT EXISTS error_type LowCardinality(String) AFTER status;

ALTER TABLE originals
ADD COLUMN IF NOT EXISTS predicted_us Nullable(Int64) AFTER deadline_us,
ADD COLUMN IF NOT EXISTS wasted_us Nullable(Int64) AFTER deadline_us,
ADD COLUMN IF NOT EXISTS error_type LowCardinality(String) AFTER status;

-- No request could have this result before, so the roll-ups that exist stay right.
ALTER TABLE rollups ADD COLUMN IF NOT EXISTS sum_exact_hits UInt64 AFTER sum_prompt_hits;
