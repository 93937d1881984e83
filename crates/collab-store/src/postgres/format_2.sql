CREATE INDEX unreleased ON collab.leases (name) WHERE holder IS NOT NULL;
