CREATE TABLE collab.format (
    version bigint NOT NULL,
    oldest_reader bigint NOT NULL,
    oldest_writer bigint NOT NULL
);
COMMENT ON TABLE collab.format IS 'harness-collab store';
INSERT INTO collab.format VALUES (0, 0, 0);

-- The spare room lets a head move without touching an index.
CREATE TABLE collab.streams (
    ordinal bigint GENERATED ALWAYS AS IDENTITY,
    name text COLLATE "C" PRIMARY KEY,
    kind text COLLATE "C" NOT NULL,
    position bigint NOT NULL,
    digest bytea NOT NULL,
    checkpoint bigint NOT NULL,
    removed boolean NOT NULL
) WITH (fillfactor = 50);
CREATE INDEX streams_by_age ON collab.streams (kind, ordinal) WHERE NOT removed;

CREATE TABLE collab.records (
    stream text COLLATE "C",
    position bigint,
    digest bytea NOT NULL,
    previous bytea NOT NULL,
    checkpoint boolean NOT NULL,
    bytes bytea NOT NULL,
    PRIMARY KEY (stream, position)
);

CREATE TABLE collab.keys (key text COLLATE "C" PRIMARY KEY, value text NOT NULL);

CREATE TABLE collab.leases (
    name text COLLATE "C" PRIMARY KEY,
    fence bigint NOT NULL,
    holder text,
    expires timestamptz NOT NULL
) WITH (fillfactor = 50);

-- Every query calls one of these two, so a running program notices a migration. Reading the table
-- also locks it, which keeps a migration out until the transaction ends.
CREATE FUNCTION collab.admits_reader(program bigint) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE needed bigint := (SELECT oldest_reader FROM collab.format);
BEGIN
    IF needed <= program THEN RETURN true; END IF;
    RAISE 'read' USING ERRCODE = 'CLB01', DETAIL = needed;
END $$;

CREATE FUNCTION collab.admits_writer(program bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE needed bigint := (SELECT greatest(oldest_reader, oldest_writer) FROM collab.format);
BEGIN
    IF needed <= program THEN RETURN true; END IF;
    RAISE 'write' USING ERRCODE = 'CLB01', DETAIL = needed;
END $$;

-- Writers take advisory locks on names, since a name may have no row yet. Names share 2048 locks,
-- which bounds what a commit takes of the server's lock table. Class 1131176290 is for writing a
-- name, and 1131176291 for watching it.
CREATE FUNCTION collab.slot(name text) RETURNS integer LANGUAGE sql IMMUTABLE
AS $$ SELECT hashtext(name) & 2047 $$;

-- Each kind of stream has watch locks of its own. Every inbox is watched, and a journal that shared
-- a lock with one would notify for nothing.
CREATE FUNCTION collab.watch_slot(name text) RETURNS integer LANGUAGE sql IMMUTABLE
AS $$ SELECT hashtext(split_part(name, '/', 1)) # (hashtext(name) & 2047) $$;

CREATE FUNCTION collab.channel(name text) RETURNS text LANGUAGE sql IMMUTABLE
AS $$ SELECT 'collab_' || to_hex(hashtextextended(name, 0)) $$;

-- A NOTIFY makes commits queue for the disk one by one and wakes every listening backend, so it is
-- sent only for a stream whose watch lock someone holds. A commit that found no watcher holds that
-- lock until it ends, and so a new watcher sees it. This needs no right to write.
CREATE FUNCTION collab.watch(stream text, unwatched text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE old text;
BEGIN
    FOREACH old IN ARRAY unwatched LOOP
        EXECUTE format('UNLISTEN %I', collab.channel(old));
        PERFORM pg_advisory_unlock_shared(1131176291, collab.watch_slot(old));
    END LOOP;
    EXECUTE format('LISTEN %I', collab.channel(stream));
    PERFORM pg_advisory_lock_shared(1131176291, collab.watch_slot(stream));
END $$;

-- Gives the fence, or NULL if another holds the lease.
CREATE FUNCTION collab.acquire(program bigint, lease text, who text, millis bigint, dead bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE granted bigint;
BEGIN
    PERFORM collab.admits_writer(program);
    PERFORM pg_advisory_xact_lock(1131176290, collab.slot(lease));
    INSERT INTO collab.leases AS l VALUES (lease, 1, who, clock_timestamp() + millis * interval '1 ms')
    ON CONFLICT (name) DO UPDATE
    SET fence = l.fence + (l.holder IS DISTINCT FROM who)::int, holder = who, expires = excluded.expires
    WHERE l.holder IS NULL OR l.holder = who OR l.expires <= clock_timestamp() OR l.fence = dead
    RETURNING l.fence INTO granted;
    RETURN granted;
END $$;

CREATE FUNCTION collab.renew(program bigint, lease text, held bigint, millis bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM collab.admits_writer(program);
    PERFORM pg_advisory_xact_lock(1131176290, collab.slot(lease));
    UPDATE collab.leases SET expires = clock_timestamp() + millis * interval '1 ms'
    WHERE name = lease AND fence = held AND holder IS NOT NULL;
    RETURN FOUND;
END $$;

-- Does a batch of commits, none of which touches what another changes. The arguments are the columns
-- of four tables (fences, appends, records, keys), whose rows carry the number of their commit.
-- Gives a row for each check that failed, in the order of checking; those commits write nothing.
CREATE FUNCTION collab.commit(
    program bigint,
    f_commit int[], f_name text[], f_fence bigint[], f_releases boolean[],
    a_commit int[], a_name text[], a_old_position bigint[], a_old_digest bytea[],
    a_position bigint[], a_digest bytea[], a_checkpoint bigint[], a_removes boolean[],
    r_commit int[], r_stream text[], r_position bigint[], r_digest bytea[], r_previous bytea[],
    r_checkpoint boolean[], r_bytes bytea[],
    k_commit int[], k_key text[], k_value text[]
) RETURNS TABLE (refused_commit int, reason text, subject text) LANGUAGE plpgsql AS $$
DECLARE
    refused int[] := '{}';
    nothing text; -- Assigning a call's result spares the query that PERFORM would run.
BEGIN
    -- A worker's usual commit, a few records on one stream, in two statements. Whatever this does not
    -- accept is judged below.
    IF cardinality(a_name) = 1 AND a_old_position[1] > 0 AND NOT a_removes[1]
        AND cardinality(r_bytes) BETWEEN 1 AND 8 AND cardinality(k_key) = 0
        AND cardinality(f_name) <= 1 AND f_releases[1] IS NOT true
    THEN
        nothing := pg_advisory_xact_lock(1131176290, least(collab.slot(a_name[1]), collab.slot(f_name[1])));
        nothing := pg_advisory_xact_lock(1131176290, greatest(collab.slot(a_name[1]), collab.slot(f_name[1])));
        UPDATE collab.streams s
        SET position = a_position[1], digest = a_digest[1], checkpoint = greatest(s.checkpoint, a_checkpoint[1])
        WHERE s.name = a_name[1] AND s.position = a_old_position[1] AND s.digest = a_old_digest[1]
            AND NOT s.removed
            AND (SELECT greatest(oldest_reader, oldest_writer) FROM collab.format) <= program
            AND f_fence[1] IS NOT DISTINCT FROM
                (SELECT l.fence FROM collab.leases l WHERE l.name = f_name[1] AND l.holder IS NOT NULL)
            AND NOT EXISTS
                (SELECT FROM collab.records r WHERE r.stream = a_name[1] AND r.position > a_old_position[1]);
        IF FOUND THEN
            FOR i IN 1..cardinality(r_bytes) LOOP
                INSERT INTO collab.records
                VALUES (r_stream[i], r_position[i], r_digest[i], r_previous[i], r_checkpoint[i], r_bytes[i]);
            END LOOP;
            IF NOT pg_try_advisory_xact_lock(1131176291, collab.watch_slot(a_name[1])) THEN
                nothing := pg_notify(collab.channel(a_name[1]), a_name[1]);
            END IF;
            RETURN;
        END IF;
    END IF;

    PERFORM collab.admits_writer(program);
    -- In one order, so that batches cannot deadlock.
    PERFORM pg_advisory_xact_lock(1131176290, collab.slot(n))
    FROM unnest(f_name || a_name || k_key) n ORDER BY collab.slot(n);

    FOR refused_commit, reason, subject IN
        SELECT f.commit, 'lease_lost', f.name FROM unnest(f_commit, f_name, f_fence) f(commit, name, fence)
        WHERE f.fence IS DISTINCT FROM
            (SELECT l.fence FROM collab.leases l WHERE l.name = f.name AND l.holder IS NOT NULL)
    LOOP
        refused := refused || refused_commit;
        RETURN NEXT;
    END LOOP;

    -- Not EXISTS, which a plan made for a small table would answer by hashing all of it.
    FOR refused_commit, reason, subject IN
        SELECT * FROM (
            SELECT a.commit, CASE
                WHEN s.removed THEN 'removed'
                WHEN s.name IS NULL AND (SELECT true FROM collab.records r WHERE r.stream = a.name LIMIT 1)
                    THEN 'headless'
                WHEN coalesce(s.position, 0) <> a.position OR s.digest <> a.digest THEN 'conflict'
                WHEN NOT a.removes AND EXISTS
                    (SELECT FROM collab.records r WHERE r.stream = a.name AND r.position > a.position)
                    THEN 'overgrown'
            END AS problem, a.name
            FROM unnest(a_commit, a_name, a_old_position, a_old_digest, a_removes)
                a(commit, name, position, digest, removes)
            LEFT JOIN collab.streams s ON s.name = a.name
            OFFSET 0
        ) judged WHERE problem IS NOT NULL
    LOOP
        refused := refused || refused_commit;
        RETURN NEXT;
    END LOOP;

    IF cardinality(k_key) > 0 THEN
        FOR refused_commit, reason, subject IN
            SELECT k.commit, 'key_taken', k.key FROM (
                SELECT *, row_number() OVER (PARTITION BY u.key ORDER BY u.place) AS occurrence
                FROM unnest(k_commit, k_key) WITH ORDINALITY u(commit, key, place)
            ) k
            WHERE k.occurrence > 1 OR (SELECT true FROM collab.keys t WHERE t.key = k.key)
            ORDER BY k.place
        LOOP
            refused := refused || refused_commit;
            RETURN NEXT;
        END LOOP;
        INSERT INTO collab.keys SELECT k.key, k.value
        FROM unnest(k_commit, k_key, k_value) k(commit, key, value) WHERE k.commit <> ALL (refused);
    END IF;

    INSERT INTO collab.records SELECT r.stream, r.position, r.digest, r.previous, r.checkpoint, r.bytes
    FROM unnest(r_commit, r_stream, r_position, r_digest, r_previous, r_checkpoint, r_bytes)
        r(commit, stream, position, digest, previous, checkpoint, bytes)
    WHERE r.commit <> ALL (refused);

    IF true = ANY (a_removes) THEN
        DELETE FROM collab.records r USING unnest(a_commit, a_name, a_removes) a(commit, name, removes)
        WHERE r.stream = a.name AND a.removes AND a.commit <> ALL (refused);
    END IF;

    IF 0 < ANY (a_old_position) THEN
        UPDATE collab.streams s SET position = a.position, digest = a.digest,
            checkpoint = greatest(s.checkpoint, a.checkpoint), removed = a.removes
        FROM unnest(a_commit, a_name, a_old_position, a_position, a_digest, a_checkpoint, a_removes)
            a(commit, name, old_position, position, digest, checkpoint, removes)
        WHERE s.name = a.name AND (a.removes OR a.position > a.old_position) AND a.commit <> ALL (refused);
    END IF;

    IF 0 = ANY (a_old_position) THEN
        INSERT INTO collab.streams (name, kind, position, digest, checkpoint, removed)
        SELECT a.name, split_part(a.name, '/', 1), a.position, a.digest, a.checkpoint, a.removes
        FROM unnest(a_commit, a_name, a_old_position, a_position, a_digest, a_checkpoint, a_removes)
            a(commit, name, old_position, position, digest, checkpoint, removes)
        WHERE a.old_position = 0 AND (a.removes OR a.position > 0) AND a.commit <> ALL (refused);
    END IF;

    IF true = ANY (f_releases) THEN
        UPDATE collab.leases l SET holder = NULL FROM unnest(f_commit, f_name, f_releases) f(commit, name, releases)
        WHERE l.name = f.name AND f.releases AND f.commit <> ALL (refused);
    END IF;

    -- A batch of very many streams notifies without asking, which spares the lock table.
    PERFORM CASE
        WHEN cardinality(a_name) > 1024 THEN pg_notify(collab.channel(a.name), a.name)
        WHEN NOT pg_try_advisory_xact_lock(1131176291, collab.watch_slot(a.name))
            THEN pg_notify(collab.channel(a.name), a.name) END
    FROM unnest(a_commit, a_name, a_old_position, a_position, a_removes)
        a(commit, name, old_position, position, removes)
    WHERE (a.removes OR a.position > a.old_position) AND a.commit <> ALL (refused);
END $$;
