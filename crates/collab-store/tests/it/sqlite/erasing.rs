//! What is removed leaves no byte and takes no space.

use std::{fs, path::Path};

use collab_core::store::{Commit, Head, Store};
use collab_store::Sqlite;
use collab_testkit::SmallDisk;

use crate::support::{append, name, verify};

fn marker(stream: usize) -> String {
    format!("<secret of {stream}>")
}

/// Streams whose records, of all sizes, lie among each other.
async fn interleave(store: &Sqlite, streams: usize, records: usize) -> Vec<Head> {
    let (mut heads, mut dice) = (vec![Head::EMPTY; streams], fastrand::Rng::with_seed(1));
    for _ in 0..records {
        let (stream, scale) = (dice.usize(..streams), dice.usize(..40));
        let repeats = dice.usize(1..[5_000, 500, 500, 500].get(scale).map_or(30, |most| *most));
        let text = marker(stream).repeat(repeats);
        heads[stream] = append(store, &name(stream), heads[stream], &text).await;
    }
    heads
}

async fn remove(store: &Sqlite, stream: usize, head: Head) {
    let mut commit = Commit::new();
    commit.stream(&name(stream), head).remove();
    store.commit(&commit).await.unwrap();
}

/// Read by another process, since closing a file here would drop SQLite's locks on it.
fn holds(folder: &Path, stream: usize) -> bool {
    let mut grep = std::process::Command::new("grep");
    grep.args(["-rqF", "--devices=skip", &marker(stream)]).arg(folder).status().unwrap().success()
}

#[tokio::test]
async fn each_removal_erases_its_own_bytes_and_the_file_shrinks() {
    let folder = tempfile::tempdir().unwrap();
    let store = Sqlite::open(folder.path().join("store.db")).await.unwrap();
    let heads = interleave(&store, 12, 3000).await;
    for (stream, head) in heads.into_iter().enumerate() {
        assert_eq!(verify(&store, &name(stream)).await, Ok(head));
        assert!(holds(folder.path(), stream));
        remove(&store, stream, head).await;
        assert!(!holds(folder.path(), stream), "stream {stream} is still in the files");
    }
    assert!(fs::metadata(store.path()).unwrap().len() < 64 * 1024);
}

#[tokio::test]
async fn a_removal_makes_room_on_a_disk_that_has_none() {
    let Some(disk) = SmallDisk::enter(32) else { return };
    let store = Sqlite::open(disk.path().join("store.db")).await.unwrap();
    let heads = interleave(&store, 2, 2000).await;
    let head = append(&store, &name(0), heads[0], &marker(0).repeat(400_000)).await;
    let kept = append(&store, &name(1), heads[1], "last").await;
    let before = fs::metadata(store.path()).unwrap().len();
    disk.leave_free(0);

    remove(&store, 0, head).await;
    assert!(!holds(disk.path(), 0));
    assert!(fs::metadata(store.path()).unwrap().len() < before / 2);
    append(&store, &name(1), kept, &"room".repeat(200_000)).await;
}
