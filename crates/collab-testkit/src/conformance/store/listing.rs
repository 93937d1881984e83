//! Streams can be found.

use collab_core::store::{Head, Listed, Store, StreamName};

use super::{append, name, remove};

/// By when they were made, of one kind, without removed ones, and in pages.
pub async fn streams_are_listed_newest_first(store: &dyn Store) {
    let mut heads = Vec::new();
    for id in ["c", "a", "gone", "d", "b"] {
        heads.push(append(store, &name(id), Head::EMPTY, "one").await);
        append(store, &StreamName::new("tests", id), Head::EMPTY, "one").await;
    }
    append(store, &name("c"), heads[0], "two").await;
    remove(store, &name("gone"), heads[2]).await;

    let ids = |page: &[Listed]| page.iter().map(|it| it.name().id()).collect::<String>();
    let first = store.newest("test", None, 2).await.unwrap();
    assert_eq!(ids(&first), "bd");
    let rest = store.newest("test", Some(first[1].ordinal()), usize::MAX).await.unwrap();
    assert_eq!(ids(&rest), "ac");
    assert_eq!(store.newest("tes", None, 9).await.unwrap(), []);
}

/// With removed ones, in pages, and by a prefix that is not a pattern.
pub async fn names_are_listed_in_byte_order(store: &dyn Store) {
    let sorted = ["%", "B", "_", "a", "a b", "a-c", "ab", "b", "é", "\u{10ffff}"].map(name);
    for stream in sorted.iter().rev() {
        let head = append(store, stream, Head::EMPTY, "one").await;
        append(store, stream, head, "two").await;
    }
    remove(store, &name("aa"), Head::EMPTY).await;
    append(store, &StreamName::new("tests", "a"), Head::EMPTY, "one").await;
    let mut all = sorted.to_vec();
    all.insert(6, name("aa"));

    let names = async |prefix, after, limit| store.names(prefix, after, limit).await.unwrap();
    assert_eq!(names("test/", None, usize::MAX).await, all);
    assert_eq!(names("test/", Some(&all[3]), 2).await, all[4..6]);
    assert_eq!(names("test/a", Some(&all[0]), 9).await, all[3..8]);
    assert_eq!(names("test/a", Some(&all[8]), 9).await, []);
    assert_eq!(names("test/%", None, 9).await, all[..1]);
    assert_eq!(names("", None, 0).await, []);
}
