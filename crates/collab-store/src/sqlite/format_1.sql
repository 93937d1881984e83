CREATE TABLE format (
    version INTEGER NOT NULL,
    oldest_reader INTEGER NOT NULL,
    oldest_writer INTEGER NOT NULL
) STRICT;
INSERT INTO format VALUES (0, 0, 0);

CREATE TABLE streams (
    ordinal INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    position INTEGER NOT NULL,
    digest BLOB NOT NULL,
    checkpoint INTEGER NOT NULL,
    removed INTEGER NOT NULL
) STRICT;
CREATE INDEX streams_by_age ON streams (kind, ordinal) WHERE NOT removed;

CREATE TABLE records (
    stream TEXT NOT NULL,
    position INTEGER NOT NULL,
    digest BLOB NOT NULL,
    previous BLOB NOT NULL,
    checkpoint INTEGER NOT NULL,
    bytes BLOB NOT NULL,
    UNIQUE (stream, position)
) STRICT;

CREATE TABLE keys (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT, WITHOUT ROWID;

CREATE TABLE leases (
    name TEXT PRIMARY KEY,
    fence INTEGER NOT NULL,
    holder TEXT,
    boot TEXT NOT NULL,
    renewed INTEGER NOT NULL,
    expires INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
