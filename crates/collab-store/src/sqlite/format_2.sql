-- Removed streams whose records are still to be erased.
CREATE TABLE erasing (stream TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

CREATE INDEX unreleased ON leases (name) WHERE holder IS NOT NULL;
