//! Through pgbouncer in transaction mode.

use std::time::Duration;

use collab_core::store::{Commit, Head, Store, StreamState};
use collab_store::Postgres;
use collab_testkit::{ClusterOptions, PostgresCluster};
use futures_util::future::join_all;

use crate::support::{append, appending, contend, guarded, name, verify};

async fn fresh() -> Option<(Postgres, ())> {
    let url = PostgresCluster::shared_pooled().await?.database().await;
    Some((Postgres::connect(&url).await.unwrap(), ()))
}

collab_testkit::store_conformance!(fresh);

#[tokio::test]
async fn many_clients_share_one_connection_and_leave_nothing_on_it() {
    let Some(cluster) = ClusterOptions::default().pooled(1).start().await else { return };
    let (url, a) = (cluster.database().await, name("a"));
    let left = "
        SELECT pg_backend_pid(), (SELECT string_agg(name, ',') FROM pg_settings WHERE source = 'session'),
            (SELECT count(*) FROM pg_prepared_statements), (SELECT count(*) FROM pg_listening_channels()),
            (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory')";
    let before = cluster.sql(&url, left).await;

    let stores = join_all((0..8).map(async |_| Postgres::connect(&url).await.unwrap())).await;
    let contend = async |(n, store): (usize, &Postgres)| contend(store, &a, &n.to_string()).await;
    let contending = join_all(stores.iter().enumerate().map(contend));
    guarded(async { tokio::join!(stores[0].changed(&a, 7), contending) }).await.0.unwrap();
    let lease = stores[0].acquire(&name("b"), "me", Duration::MAX, None).await.unwrap();
    stores[0].renew(&lease, Duration::MAX).await.unwrap();
    let head = append(&stores[0], &name("b"), Head::EMPTY, "one").await;
    appending(&name("b"), head, "two").fence(&lease).apply(&stores[0]).await.unwrap();

    assert_eq!(verify(&stores[1], &a).await.unwrap().position(), 8);
    assert_eq!(cluster.sql(&url, left).await, before);
}

#[tokio::test]
async fn calls_that_overlap_or_are_dropped_never_get_another_clients_statement() {
    let Some(cluster) = PostgresCluster::shared_pooled().await else { return };
    let url = cluster.database().await;
    let stores = join_all((0..4).map(async |_| Postgres::connect(&url).await.unwrap())).await;
    // Longer than the pooler's buffer, so that it passes each request on in parts.
    let long = "k".repeat(200_000);
    Commit::new().key("key", "value").apply(&stores[0]).await.unwrap();
    let ask = async |store: &Postgres| {
        for _ in 0..100 {
            // It is dropped once its request is on the way.
            let sent = async {
                for _ in 0..3 {
                    tokio::task::yield_now().await;
                }
            };
            tokio::select! { biased; _ = store.key("key") => {}, () = sent => {} }
            let (a, long) = (name("a"), name(&long));
            let answers =
                tokio::join!(biased; store.holding(&long), store.key("key"), store.state(&a));
            assert_eq!(answers, (Ok(None), Ok(Some("value".into())), Ok(StreamState::Absent)));
        }
    };
    guarded(join_all(stores.iter().map(ask))).await;
}
