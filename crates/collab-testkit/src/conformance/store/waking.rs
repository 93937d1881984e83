//! Followers are woken.

use collab_core::store::{Cursor, Head, Store, StoreError};
use futures_util::{FutureExt, future::maybe_done};
use tokio::{join, sync::watch};

use super::{append, name, remove};

/// Also one that starts before the stream exists and drops its waits. Writer and follower go in
/// step, so a store that only polls slowly runs out of time.
pub async fn a_follower_sees_every_record_once(store: &dyn Store) {
    const RECORDS: u64 = 100;
    let (a, seen) = (name("a"), watch::Sender::new(0));
    let write = async {
        let mut head = Head::EMPTY;
        for n in 1..=RECORDS {
            head = append(store, &a, head, &n.to_string()).await;
            seen.subscribe().wait_for(|seen| *seen == n).await.unwrap();
        }
    };
    let follow = async {
        let mut cursor = Cursor::after(a.clone(), 0);
        for n in 1..=RECORDS {
            let _ = store.changed(&a, cursor.position()).now_or_never();
            let records = cursor.follow(store).await.unwrap();
            assert_eq!((records.len(), records[0].bytes()), (1, n.to_string().as_bytes()));
            seen.send_replace(n);
        }
    };
    join!(follow, write);
}

/// A commit between a read and the wait is not missed.
pub async fn a_past_change_returns_at_once(store: &dyn Store) {
    for n in 0..50 {
        append(store, &name(n), Head::EMPTY, "one").await;
        assert_eq!(store.changed(&name(n), 0).await, Ok(()));
    }
}

/// The follower then learns that the stream is gone.
pub async fn removal_wakes_a_follower(store: &dyn Store) {
    let a = name("a");
    let head = append(store, &a, Head::EMPTY, "one").await;
    let mut cursor = Cursor::after(a.clone(), 0);
    cursor.next_page(store).await.unwrap();
    let (followed, ()) = join!(cursor.follow(store), remove(store, &a, head));
    assert_eq!(followed, Err(StoreError::Removed(a.clone())));
    assert_eq!(store.changed(&a, u64::MAX).await, Ok(()));
}

/// As happens to one branch of a `select!` while another's handler uses the store.
pub async fn a_call_that_is_begun_and_not_polled_holds_up_no_other(store: &dyn Store) {
    // So many that one has to wait for its turn behind another.
    let mut neglected: Vec<_> = (0..100).map(|_| maybe_done(store.key("a"))).collect();
    for call in &mut neglected {
        call.now_or_never();
    }
    assert_eq!(store.key("c").await, Ok(None));
    append(store, &name("a"), Head::EMPTY, "one").await;
}
