//! Restarts, cuts and silence.

use std::{process::Stdio, time::Duration};

use collab_core::store::{Cursor, Head, Store, StoreError};
use collab_store::Postgres;
use collab_testkit::{PostgresCluster, Proxy, eventually};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    join,
};

use super::Database;
use crate::support::{
    append, appending, as_child, assert_unavailable, child, guarded, name, verify,
};

async fn proxied(db: &Database) -> (Postgres, Proxy) {
    let proxy = Proxy::to(db.cluster.address());
    (Postgres::connect(&proxy.reroute(&db.url)).await.unwrap(), proxy)
}

#[tokio::test]
async fn a_cut_during_a_commit_is_unknown_and_is_settled_either_way() {
    let Some(db) = Database::new().await else { return };
    let (store, proxy) = proxied(&db).await;
    for landed in [false, true] {
        let arm = || if landed { proxy.cut_after("marker") } else { proxy.cut_before("marker") };
        let (bare, applied) = (name(format!("bare-{landed}")), name(format!("applied-{landed}")));

        arm();
        let outcome = store.commit(&appending(&bare, Head::EMPTY, "marker")).await;
        assert!(matches!(outcome, Err(StoreError::Unknown(_))), "{outcome:?}");
        assert_eq!(verify(&store, &bare).await.unwrap().position(), u64::from(landed));

        arm();
        let head = append(&store, &applied, Head::EMPTY, "marker").await;
        assert!(!proxy.is_armed());
        assert_eq!(verify(&store, &applied).await, Ok(head));
    }

    proxy.cut_after("holder-1");
    let lease = store.acquire(&name("lease"), "holder-1", Duration::MAX, None).await.unwrap();
    assert_eq!((lease.fence(), proxy.is_armed()), (1, false));
}

#[tokio::test]
async fn a_writer_and_a_follower_ride_out_a_restart_and_a_crash() {
    let Some(cluster) = PostgresCluster::start().await else { return };
    let url = cluster.database().await;
    let connect = async || Postgres::connect(&url).await.unwrap().patience(Duration::from_secs(60));
    let (writer, follower, a) = (connect().await, connect().await, name("a"));
    let lease = writer.acquire(&a, "me", Duration::MAX, None).await.unwrap();
    let mut cursor = Cursor::after(a.clone(), 0);

    let mut exchange = async || {
        for _ in 0..30 {
            let mut commit = appending(&a, cursor.head(), "text");
            commit.fence(&lease).unsynced();
            let (written, followed) = join!(commit.apply(&writer), cursor.follow(&follower));
            assert_eq!((written, followed.unwrap().len()), (Ok(()), 1));
        }
    };
    guarded(async { join!(exchange(), cluster.restart()) }).await;
    guarded(exchange()).await;
    cluster.crash().await;
    let renewal = writer.renew(&lease, Duration::MAX);
    guarded(async { join!(exchange(), renewal, cluster.recover()) }).await.1.unwrap();
    assert_eq!(verify(&writer, &a).await.unwrap().position(), 90);
}

#[tokio::test]
async fn an_outage_fails_calls_once_patience_ends_and_they_do_not_land_later() {
    let Some(db) = Database::new().await else { return };
    let (store, proxy) = proxied(&db).await;
    let hasty = store.clone().patience(Duration::from_millis(300));
    proxy.cut();
    assert_unavailable(hasty.key("key").await, "tried for");
    assert_unavailable(
        hasty.commit(&appending(&name("a"), Head::EMPTY, "failed")).await,
        "tried for",
    );

    let (a, made) = (name("a"), proxy.connections_made());
    let resume = async {
        eventually("more attempts", || proxy.connections_made() > made + 1).await;
        proxy.resume();
    };
    let (head, ()) = join!(append(&store, &a, Head::EMPTY, "waited"), resume);
    assert_eq!(verify(&store, &a).await, Ok(head));
}

#[tokio::test]
async fn a_connection_that_falls_silent_is_replaced() {
    let Some(db) = Database::new().await else { return };
    let (store, proxy) = proxied(&db).await;
    let head = append(&store, &name("a"), Head::EMPTY, "one").await;
    proxy.strand();
    let (a, store) = (name("a"), store.patience(Duration::from_secs(18)));
    let (head, woken) =
        guarded(async { join!(append(&store, &a, head, "two"), store.changed(&a, 1)) }).await;
    assert_eq!((verify(&store, &a).await, woken), (Ok(head), Ok(())));
}

#[tokio::test]
async fn a_connection_that_takes_no_writes_is_not_kept() {
    let Some(db) = Database::new().await else { return };
    let (store, a) = (db.store().await, name("a"));
    let database = db.sql("SELECT current_database()").await;
    let read_only = async |value| {
        let change =
            format!("ALTER DATABASE {database} SET default_transaction_read_only = {value}");
        db.sql(&format!("SET TRANSACTION READ WRITE; {change}")).await
    };
    read_only("on").await;
    assert_unavailable(store.commit(&appending(&a, Head::EMPTY, "refused")).await, "read-only");
    read_only("off").await;
    let head = append(&store, &a, Head::EMPTY, "taken").await;
    assert_eq!(verify(&store, &a).await, Ok(head));
}

#[tokio::test]
async fn a_commit_that_arrives_after_a_takeover_changes_nothing() {
    let Some(db) = Database::new().await else { return };
    let ((old, proxy), new, a) = (proxied(&db).await, db.store().await, name("a"));
    let lease = old.acquire(&a, "old", Duration::ZERO, None).await.unwrap();
    let head = append(&old, &a, Head::EMPTY, "one").await;
    proxy.black_hole();
    let mut late = appending(&a, head, "late");
    let take_over = async {
        new.acquire(&a, "new", Duration::MAX, None).await.unwrap();
        proxy.resume();
    };
    let (outcome, ()) = guarded(async { join!(late.fence(&lease).apply(&old), take_over) }).await;
    assert_eq!(outcome, Err(StoreError::LeaseLost(a.clone())));
    assert_eq!(verify(&new, &a).await, Ok(head));
}

#[tokio::test]
async fn a_client_that_vanishes_while_making_the_tables_holds_up_nobody_for_long() {
    let Some(db) = Database::new().await else { return };
    // Stalls the first maker in mid-transaction, for as long as `gate` is empty.
    db.sql(
        "CREATE TABLE public.gate ();
         CREATE FUNCTION public.stall() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
             WHILE NOT EXISTS (SELECT FROM public.gate) LOOP PERFORM pg_sleep(0.02); END LOOP;
         END $$;
         CREATE EVENT TRIGGER stall ON ddl_command_start EXECUTE FUNCTION public.stall()",
    )
    .await;
    let proxy = Proxy::to(db.cluster.address());
    let vanishing = proxy.reroute(&db.url);
    let stalled = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()";
    tokio::select! {
        outcome = Postgres::connect(&vanishing) => panic!("{outcome:?}"),
        () = guarded(async { while db.sql(stalled).await == "0" {} }) => proxy.strand(),
    }
    db.sql("INSERT INTO public.gate DEFAULT VALUES").await;
    append(&guarded(db.store()).await, &name("a"), Head::EMPTY, "one").await;
}

#[tokio::test]
async fn a_follower_that_was_cut_off_learns_what_it_missed() {
    let Some(db) = Database::new().await else { return };
    let ((follower, proxy), writer, a) = (proxied(&db).await, db.store().await, name("a"));
    let head = append(&writer, &a, Head::EMPTY, "one").await;
    follower.changed(&a, 0).await.unwrap();
    let miss = async {
        proxy.cut();
        append(&writer, &a, head, "two").await;
        proxy.resume();
    };
    guarded(async { join!(follower.changed(&a, 1), miss) }).await.0.unwrap();
}

#[tokio::test]
async fn a_test_cluster_ends_with_a_killed_test() {
    if as_child().is_some() {
        let cluster = PostgresCluster::start().await.unwrap();
        println!("\ncluster {}", cluster.root_certificate().parent().unwrap().display());
        return drop(tokio::process::Command::new("cat").status().await);
    }
    if PostgresCluster::shared().await.is_none() {
        return;
    }
    let mut child = child("", "").stdin(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let folder = loop {
        let line = guarded(lines.next_line()).await.unwrap().unwrap();
        if let Some(folder) = line.strip_prefix("cluster ") {
            break std::path::PathBuf::from(folder);
        }
    };
    let lock_file = std::fs::read_to_string(folder.join("data/postmaster.pid")).unwrap();
    let port: u16 = lock_file.lines().nth(3).unwrap().parse().unwrap();
    let mut connection = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();

    child.kill().await.unwrap();
    eventually("the folder to go", || !folder.exists()).await;
    assert!(guarded(connection.read_u8()).await.is_err());
}
