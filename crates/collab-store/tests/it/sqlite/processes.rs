//! Many processes on one file.

use std::{fs::File, time::Duration};

use collab_core::store::{Cursor, Head, Store};
use collab_store::Sqlite;
use futures_util::future::join_all;

use super::fresh;
use crate::support::{
    append, appending, as_child, assert_unavailable, child, contend, guarded, name, succeeds,
    verify,
};

#[tokio::test]
async fn two_dozen_processes_make_one_store_and_write_it_at_once() {
    if let Some(path) = as_child() {
        let (store, own) = (Sqlite::open(path).await.unwrap(), name(std::process::id()));
        let mut head = Head::EMPTY;
        for _ in 0..20 {
            head = append(&store, &own, head, "own").await;
        }
        return contend(&store, &name("shared"), own.id()).await;
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new/store.db");
    join_all((0..24).map(|_| succeeds(child(&path, "")))).await;

    let store = Sqlite::open_existing(&path).await.unwrap().unwrap();
    let mut records = 0;
    for stream in store.names("", None, 99).await.unwrap() {
        records += verify(&store, &stream).await.unwrap().position();
    }
    assert_eq!(records, 24 * 21);
}

/// With the slow poll alone, these exchanges would outlast the hang guard.
#[tokio::test]
async fn processes_wake_each_other_also_through_a_symbolic_link() {
    async fn exchange(store: &Sqlite, own: &str, other: &str) {
        let (mut head, mut cursor) = (Head::EMPTY, Cursor::after(name(other), 0));
        while head.position() < 200 {
            head = append(store, &name(own), head, "ball").await;
            while cursor.position() < head.position() {
                cursor.follow(store).await.unwrap();
            }
        }
    }
    if let Some(path) = as_child() {
        return guarded(exchange(&Sqlite::open(path).await.unwrap(), "pong", "ping")).await;
    }
    let (store, folder) = fresh().await.unwrap();
    let link = folder.path().join("link");
    std::os::unix::fs::symlink(store.path(), &link).unwrap();
    tokio::join!(guarded(exchange(&store, "ping", "pong")), succeeds(child(link, "")));
}

#[tokio::test]
async fn a_frozen_writer_fails_other_writes_and_delays_no_read() {
    let (store, _folder) = fresh().await.unwrap();
    let head = append(&store, &name("a"), Head::EMPTY, "one").await;
    // All that a writer holds in the middle of its turn.
    let turn = File::open(format!("{}-wait", store.path().display())).unwrap();
    turn.lock().unwrap();
    let transaction = rusqlite::Connection::open(store.path()).unwrap();
    transaction.execute_batch("BEGIN IMMEDIATE; DELETE FROM records").unwrap();

    let hasty = store.clone().patience(Duration::from_millis(50));
    assert_unavailable(
        guarded(hasty.commit(&appending(&name("a"), head, "failed"))).await,
        "frozen",
    );
    let reopened = guarded(Sqlite::open(store.path())).await.unwrap();
    assert_eq!(guarded(verify(&reopened, &name("a"))).await, Ok(head));

    drop(transaction);
    turn.unlock().unwrap();
    // Had the failed commit landed late, this one would conflict.
    append(&store, &name("a"), head, "two").await;
}
