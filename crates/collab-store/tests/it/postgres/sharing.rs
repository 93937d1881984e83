//! Many clients on one database. Each `Postgres` has its own connections, as a process would.

use std::time::Duration;

use collab_core::store::{Commit, Head, Store, StoreError};
use collab_store::Postgres;
use collab_testkit::Proxy;
use futures_util::future::join_all;

use super::Database;
use crate::support::{append, appending, assert_unavailable, contend, guarded, name, verify};

#[tokio::test]
async fn clients_make_the_tables_at_once_and_each_race_has_one_winner() {
    let Some(db) = Database::new().await else { return };
    let stores = join_all((0..8).map(|_| db.store())).await;
    let shared = name("shared");
    let contend =
        async |(n, store): (usize, &Postgres)| contend(store, &shared, &n.to_string()).await;
    guarded(join_all(stores.iter().enumerate().map(contend))).await;
    assert_eq!(verify(&stores[0], &shared).await.unwrap().position(), 8);

    for round in 0..10 {
        let race = async |(n, store): (usize, &Postgres)| {
            // Half name the keys in the other order, which must not deadlock.
            let mut commit = Commit::new();
            commit.key(format!("{round}-{}", n % 2), "").key(format!("{round}-{}", 1 - n % 2), "");
            let keys = store.commit(&commit).await;
            let lease = store.acquire(&name(round), &n.to_string(), Duration::MAX, None).await;
            assert!(matches!(keys, Ok(()) | Err(StoreError::KeyTaken(_))), "{keys:?}");
            assert!(matches!(lease, Ok(_) | Err(StoreError::LeaseHeld(_))), "{lease:?}");
            (u8::from(keys.is_ok()), u8::from(lease.is_ok()))
        };
        let wins = join_all(stores.iter().enumerate().map(race)).await;
        assert_eq!(wins.iter().fold((0, 0), |sum, win| (sum.0 + win.0, sum.1 + win.1)), (1, 1));
    }
}

#[tokio::test]
async fn a_hundred_sessions_share_two_connections_and_few_transactions() {
    let Some(db) = Database::new().await else { return };
    let proxy = Proxy::to(db.cluster.address());
    let store = Postgres::connect(&proxy.reroute(&db.url)).await.unwrap().patience(Duration::MAX);
    let session = async |n| {
        let stream = name(n);
        tokio::join!(store.changed(&stream, 0), append(&store, &stream, Head::EMPTY, "one"))
            .0
            .unwrap();
    };
    guarded(join_all((0..100).map(session))).await;
    assert_eq!(proxy.connections_made(), 2);
    let transactions = db.sql("SELECT count(DISTINCT xmin::text) FROM records").await;
    assert!(transactions.parse::<u32>().unwrap() < 10, "{transactions}");
}

#[tokio::test]
async fn a_commit_that_the_server_cannot_take_fails_alone() {
    let Some(db) = Database::new().await else { return };
    let store = db.store().await;
    db.sql("ALTER TABLE records ADD CONSTRAINT no_room CHECK (length(bytes) < 9)").await;
    let (large, small) = (name("large"), name("small"));
    let large = appending(&large, Head::EMPTY, "far too large");
    let (large, _) = tokio::join!(large.apply(&store), append(&store, &small, Head::EMPTY, "fits"));
    assert_unavailable(large, "no_room");
}

#[tokio::test]
async fn a_write_that_follows_a_release_in_the_same_batch_is_fenced_out() {
    let Some(db) = Database::new().await else { return };
    let (store, a) = (db.store().await, name("a"));
    let lease = store.acquire(&a, "me", Duration::MAX, None).await.unwrap();
    let (mut release, mut write) = (Commit::new(), appending(&a, Head::EMPTY, "late"));
    let outcomes = tokio::join!(biased; store.commit(release.release(&lease)), store.commit(write.fence(&lease)));
    assert_eq!(outcomes, (Ok(()), Err(StoreError::LeaseLost(a))));
}

#[tokio::test]
async fn the_servers_defaults_weaken_neither_a_fence_nor_a_sync() {
    let Some(db) = Database::new().await else { return };
    let database = db.sql("SELECT current_database()").await;
    db.sql(&format!(
        "ALTER DATABASE {database} SET default_transaction_isolation = 'repeatable read';
         ALTER DATABASE {database} SET synchronous_commit = off"
    ))
    .await;
    let (store, a) = (db.store().await, name("a"));
    db.sql(
        "CREATE TABLE seen (settings text);
         CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO collab.seen VALUES
                 (current_setting('transaction_isolation') || ', ' || current_setting('synchronous_commit'));
             RETURN NULL;
         END $$;
         CREATE CONSTRAINT TRIGGER see AFTER INSERT ON records INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION see();
         CREATE CONSTRAINT TRIGGER see AFTER INSERT OR UPDATE ON leases INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION see()",
    )
    .await;
    let lease = store.acquire(&a, "me", Duration::MAX, None).await.unwrap();
    store.renew(&lease, Duration::MAX).await.unwrap();
    let head = append(&store, &a, Head::EMPTY, "one").await;
    appending(&a, head, "two").fence(&lease).apply(&store).await.unwrap();
    let seen = db.sql("SELECT settings, count(*) FROM seen GROUP BY settings").await;
    assert_eq!(seen, "read committed, on|4");
}
