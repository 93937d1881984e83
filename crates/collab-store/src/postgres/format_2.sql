CREATE INDEX unreleased ON collab.leases (name) WHERE holder IS NOT NULL;

-- Behind a pooler a client has no session to set up, so each write sees to its own transaction: it
-- is synced whatever the server's default, and it sees what was committed while it waited for a lock.
CREATE FUNCTION collab.writer(program bigint) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'a write needs the isolation level read committed' USING ERRCODE = 'CLB02';
    END IF;
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    RETURN program;
END $$;

-- A worker's usual commit: one record, on a stream whose lease it holds. If this gives false, it has
-- written nothing, and collab.commit says why.
CREATE FUNCTION collab.append(
    program bigint, journal text, held bigint, place bigint, before bytea, after bytea, body bytea
) RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '30s' AS $$
DECLARE nothing text;
BEGIN
    nothing := pg_advisory_xact_lock(1131176290, collab.slot(journal));
    WITH moved AS (
        UPDATE collab.streams s SET position = place, digest = after
        WHERE s.name = journal AND s.position = place - 1 AND s.digest = before AND NOT s.removed
            AND (SELECT greatest(oldest_reader, oldest_writer) FROM collab.format) <= program
            AND (SELECT l.fence FROM collab.leases l WHERE l.name = journal AND l.holder IS NOT NULL) = held
            AND NOT EXISTS (SELECT FROM collab.records r WHERE r.stream = journal AND r.position >= place)
        RETURNING true
    )
    INSERT INTO collab.records SELECT journal, place, after, before, false, body FROM moved;
    RETURN FOUND;
END $$;

-- A function's plans are kept, and those made for empty tables must still suit large ones. The one
-- scan that is left, of collab.format, then looks dear enough to compile.
ALTER FUNCTION collab.append SET jit = off SET plan_cache_mode = force_generic_plan;
ALTER FUNCTION collab.acquire SET enable_seqscan = off SET jit = off SET lock_timeout = '30s';
ALTER FUNCTION collab.renew SET enable_seqscan = off SET jit = off SET lock_timeout = '30s';
ALTER FUNCTION collab.commit SET enable_seqscan = off SET jit = off SET lock_timeout = '30s'
    SET plan_cache_mode = force_generic_plan
    SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off;
