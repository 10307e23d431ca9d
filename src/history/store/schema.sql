-- Version 1 of the history's tables. Times are microseconds since the Unix epoch.

-- The rankings of each minute, and again of each hour.
CREATE TABLE rankings (
    seconds INTEGER NOT NULL, -- 60 or 3600
    start INTEGER NOT NULL,   -- a multiple of `seconds`
    first INTEGER NOT NULL,   -- the part of the period that was recorded
    last INTEGER NOT NULL,
    body BLOB NOT NULL,       -- JSON, compressed with zlib
    PRIMARY KEY (seconds, start)
);

-- The traffic of each minute.
CREATE TABLE totals (
    start INTEGER PRIMARY KEY,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    requests INTEGER NOT NULL,
    errors INTEGER NOT NULL,
    hits INTEGER NOT NULL,
    misses INTEGER NOT NULL,
    bytes_in INTEGER NOT NULL,
    bytes_out INTEGER NOT NULL,
    p99_microseconds INTEGER,
    reached_redis INTEGER NOT NULL
);

CREATE TABLE incidents (
    since INTEGER NOT NULL,
    kind TEXT NOT NULL,
    db INTEGER NOT NULL,       -- -1 if the incident is not about one database
    subject TEXT NOT NULL,
    severity INTEGER NOT NULL, -- 0 is critical, 1 a warning, 2 a notice
    peak INTEGER NOT NULL,
    last_seen INTEGER NOT NULL,
    body TEXT NOT NULL,        -- JSON
    PRIMARY KEY (since, kind, db, subject)
);
CREATE INDEX incidents_by_end ON incidents (last_seen);

CREATE TABLE events (
    at INTEGER NOT NULL,
    kind TEXT NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (at, kind)
);
