//! What was committed is what is read.

use collab_core::store::{Commit, Cursor, Head, Page, Store, StreamState};

use super::{append, name};

/// Any bytes survive, with their positions and digests.
pub async fn records_come_back_as_committed(store: &dyn Store) {
    let a = name("a");
    let page = store.read(&a, 0, 9).await.unwrap();
    assert_eq!((page.state(), page.records()), (StreamState::Absent, &[][..]));

    let mut commit = Commit::new();
    let append = commit.stream(&a, Head::EMPTY);
    append.push("").push_checkpoint(Vec::from_iter(0..=255)).push(vec![0; 70_000]).push("last");
    let (records, head) = (append.records().to_vec(), append.head());
    store.commit(&commit).await.unwrap();

    for after in [0, 1, 4, 5, u64::MAX] {
        let page = store.read(&a, after, usize::MAX).await.unwrap();
        assert_eq!(page.state(), StreamState::Live { head, checkpoint: 2 });
        assert!(page.records() == &records[after.min(4) as usize..], "after {after}");
    }
}

/// A page has at most `limit` records, and none after the one that fills it.
pub async fn a_page_ends_at_its_count_or_size(store: &dyn Store) {
    let a = name("a");
    let mut commit = Commit::new();
    for size in [Page::MAX_BYTES / 2, Page::MAX_BYTES / 2, Page::MAX_BYTES * 2, 1, 1, 1] {
        commit.stream(&a, Head::EMPTY).push(vec![7; size]);
    }
    store.commit(&commit).await.unwrap();
    for (after, limit, count) in [(0, 0, 0), (0, 9, 2), (1, 9, 2), (2, 9, 1), (3, 9, 3), (3, 2, 2)]
    {
        let page = store.read(&a, after, limit).await.unwrap();
        assert_eq!(page.records().len(), count, "after {after}, limit {limit}");
    }
}

/// The latest checkpoint is remembered across later commits.
pub async fn loading_starts_at_the_latest_checkpoint(store: &dyn Store) {
    let a = name("a");
    let mut head = Head::EMPTY;
    for text in ["old", "new"] {
        let mut commit = Commit::new();
        head = commit.stream(&a, head).push("before").push_checkpoint(text).head();
        store.commit(&commit).await.unwrap();
    }
    append(store, &a, head, "after").await;
    let records = Cursor::at_checkpoint(store, a).await.unwrap().next_page(store).await.unwrap();
    let bytes: Vec<_> = records.iter().map(|record| record.bytes()).collect();
    assert_eq!(bytes, ["new".as_bytes(), b"after"]);
}

/// A host's longest line fits in one record.
pub async fn a_20_megabyte_record_comes_back_whole(store: &dyn Store) {
    let bytes = Vec::from_iter(0..=250).repeat(80_000);
    let mut commit = Commit::new();
    commit.stream(&name("a"), Head::EMPTY).push(bytes.clone());
    store.commit(&commit).await.unwrap();
    let records = Cursor::after(name("a"), 0).next_page(store).await.unwrap();
    assert!(records[0].bytes() == bytes);
}
