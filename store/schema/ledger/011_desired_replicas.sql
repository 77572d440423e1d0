-- What each route was last said to need, so that a restart does not scale it down.
CREATE TABLE desired_replicas (
    route TEXT PRIMARY KEY,
    replicas INTEGER NOT NULL
) STRICT;
