mod erasing;
mod files;
mod processes;

use std::{path::Path, time::Duration};

use collab_core::store::Store;
use collab_store::Sqlite;
use tempfile::TempDir;

use crate::{damage, support::name};

async fn fresh() -> Option<(Sqlite, TempDir)> {
    let folder = tempfile::tempdir().unwrap();
    Some((Sqlite::open(folder.path().join("store.db")).await.unwrap(), folder))
}

fn sql(path: &Path, sql: &str) {
    rusqlite::Connection::open(path).unwrap().execute_batch(sql).unwrap();
}

collab_testkit::store_conformance!(fresh);

#[tokio::test]
async fn damage_is_reported_with_stream_and_position() {
    let (store, _folder) = fresh().await.unwrap();
    damage::is_reported_with_stream_and_position(&store, async |text| sql(store.path(), text))
        .await;
}

#[tokio::test]
async fn a_rising_format_stops_writes_and_then_reads() {
    let (store, _folder) = fresh().await.unwrap();
    let address = store.path().to_str().unwrap();
    damage::a_rising_format_stops_writes_and_then_reads(address, async |text| {
        sql(store.path(), text)
    })
    .await;
}

#[tokio::test]
async fn a_lease_from_an_earlier_boot_has_expired() {
    let (store, _folder) = fresh().await.unwrap();
    let longer_uptime = "renewed = renewed + 1000000000";
    let other_boot = cfg!(target_os = "linux").then_some("boot = 'earlier'");
    for change in other_boot.into_iter().chain([longer_uptime]) {
        store.acquire(&name(change), "old", Duration::MAX, None).await.unwrap();
        sql(store.path(), &format!("UPDATE leases SET {change}"));
        let lease = store.acquire(&name(change), "new", Duration::MAX, None).await;
        assert_eq!(lease.unwrap().fence(), 2);
    }
}
