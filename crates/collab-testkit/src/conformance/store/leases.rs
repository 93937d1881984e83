//! A lease gives one writer.

use std::time::Duration;

use collab_core::store::{Commit, Head, Lease, Store, StoreError};
use futures_util::future::join_all;

use super::{append, appending, name};

const HOUR: Duration = Duration::from_secs(3600);

async fn assert_lost(store: &dyn Store, lease: &Lease) {
    let lost = Err(StoreError::LeaseLost(lease.name().clone()));
    assert_eq!(store.renew(lease, HOUR).await, lost);
    let late = name(format!("late-{}", lease.fence()));
    assert_eq!(store.commit(appending(&late, Head::EMPTY, "x").fence(lease)).await, lost);
    let head = append(store, &late, Head::EMPTY, "one").await;
    assert_eq!(store.commit(appending(&late, head, "x").fence(lease)).await, lost);
    assert_eq!(store.commit(Commit::new().release(lease)).await, lost);
}

/// Others are refused, the holder may ask again, and each new grant has the next fence.
pub async fn a_lease_has_one_holder_and_a_rising_fence(store: &dyn Store) {
    let a = name("a");
    for (fence, holder) in [(1, "one"), (2, "two"), (3, "two")] {
        assert_eq!(store.holding(&a).await, Ok(None));
        let lease = store.acquire(&a, holder, Duration::MAX, None).await.unwrap();
        assert_eq!(lease.fence(), fence);
        assert_eq!(
            store.acquire(&a, "other", HOUR, None).await,
            Err(StoreError::LeaseHeld(a.clone()))
        );
        assert_eq!(store.acquire(&a, holder, HOUR, None).await, Ok(lease.clone()));
        let holding = store.holding(&a).await.unwrap().unwrap();
        assert_eq!(
            (holding.holder(), holding.fence(), holding.is_expired()),
            (holder, fence, false)
        );
        store.commit(Commit::new().release(&lease)).await.unwrap();
        assert_lost(store, &lease).await;
    }
}

/// Time ends a lease, renewal revives it, and only a new holder ends its fence.
pub async fn an_expired_lease_fences_until_it_is_taken(store: &dyn Store) {
    let a = name("a");
    let is_expired = async || store.holding(&a).await.unwrap().unwrap().is_expired();
    let old = store.acquire(&a, "old", Duration::from_millis(20), None).await.unwrap();
    while !is_expired().await {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    store.commit(Commit::new().fence(&old)).await.unwrap();
    store.renew(&old, HOUR).await.unwrap();
    assert!(!is_expired().await);

    store.renew(&old, Duration::ZERO).await.unwrap();
    assert_eq!(store.acquire(&a, "new", HOUR, None).await.unwrap().fence(), 2);
    assert_lost(store, &old).await;
}

/// Proof of death counts only against the fence that it is about.
pub async fn a_dead_holder_is_replaced_at_once(store: &dyn Store) {
    let a = name("a");
    let dead = store.acquire(&a, "dead", HOUR, None).await.unwrap();
    assert_eq!(store.acquire(&a, "heir", HOUR, Some(1)).await.unwrap().fence(), 2);
    assert_eq!(store.acquire(&a, "slow", HOUR, Some(1)).await, Err(StoreError::LeaseHeld(a)));
    assert_lost(store, &dead).await;
}

/// A release that names a stale head keeps the lease.
pub async fn a_release_is_part_of_its_commit(store: &dyn Store) {
    let (a, inbox) = (name("a"), name("inbox"));
    let lease = store.acquire(&a, "worker", HOUR, None).await.unwrap();
    let head = append(store, &inbox, Head::EMPTY, "command").await;
    for (head, is_released) in [(Head::EMPTY, false), (head, true)] {
        let mut commit = Commit::new();
        commit.release(&lease).stream(&inbox, head);
        assert_eq!(store.commit(&commit).await.is_ok(), is_released);
        assert_eq!(store.holding(&a).await.unwrap().is_none(), is_released);
    }
}

/// Holds for a new lease and for a dead holder's.
pub async fn one_of_many_racing_claimants_gets_the_lease(store: &dyn Store) {
    for (dead, fence) in [(None, 1), (Some(1), 2)] {
        let claim = async |n| store.acquire(&name("a"), &format!("{fence}-{n}"), HOUR, dead).await;
        let mut outcomes = join_all((0..20).map(claim)).await;
        outcomes.retain(|outcome| *outcome != Err(StoreError::LeaseHeld(name("a"))));
        assert_eq!(outcomes, [Ok(Lease::new(name("a"), fence))]);
    }
}

/// A lease is listed from its grant to its release, whether or not it has expired.
pub async fn unreleased_leases_are_listed_by_kind(store: &dyn Store) {
    let [kept, expired, released] = ["kept", "expired", "released"].map(name);
    let other = collab_core::store::StreamName::new(&format!("{}x", kept.kind()), "kept");
    for (name, time) in
        [(&kept, HOUR), (&expired, Duration::from_millis(1)), (&released, HOUR), (&other, HOUR)]
    {
        append(store, name, Head::EMPTY, "one").await;
        let lease = store.acquire(name, "holder", time, None).await.unwrap();
        if *name == released {
            store.commit(Commit::new().release(&lease)).await.unwrap();
        }
    }
    let mut listed = store.unreleased(kept.kind()).await.unwrap();
    listed.sort_by(|a, b| a.as_str().cmp(b.as_str()));
    assert_eq!(listed, [expired, kept]);
}
