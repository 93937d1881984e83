//! Commits are atomic and checked.

use collab_core::{
    Digest,
    store::{Commit, Head, Lease, Store, StoreError, StreamName, StreamState},
};
use futures_util::{FutureExt, future::join_all};

use super::{append, appending, name, remove, texts};

/// A head that is behind, ahead or from another history changes nothing.
pub async fn a_stale_head_is_refused(store: &dyn Store) {
    let a = name("a");
    let first = append(store, &a, Head::EMPTY, "one").await;
    let second = append(store, &a, first, "two").await;
    let others = [Head::new(2, Digest::of("other")), Head::new(3, second.digest())];
    for head in [Head::EMPTY, first].into_iter().chain(others) {
        let refusal = store.commit(&appending(&a, head, "late")).await;
        assert_eq!(refusal, Err(StoreError::Conflict(a.clone())));
    }
    let refusal = store.commit(&appending(&name("b"), first, "late")).await;
    assert_eq!(refusal, Err(StoreError::Conflict(name("b"))));
    assert_eq!(texts(store, &a).await, ["one", "two"]);
}

/// One stale head refuses every stream and key of the commit.
pub async fn a_commit_across_streams_is_atomic(store: &dyn Store) {
    let (a, b) = (name("a"), name("b"));
    let head = append(store, &b, Head::EMPTY, "old").await;
    let both = |head| {
        let mut commit = appending(&a, Head::EMPTY, "new");
        commit.key("key", "value").stream(&b, head).push("new");
        commit
    };
    assert_eq!(store.commit(&both(Head::EMPTY)).await, Err(StoreError::Conflict(b.clone())));
    assert_eq!(store.state(&a).await, Ok(StreamState::Absent));
    assert_eq!(store.key("key").await, Ok(None));

    store.commit(&both(head)).await.unwrap();
    assert_eq!(texts(store, &a).await, ["new"]);
    assert_eq!(texts(store, &b).await, ["old", "new"]);
}

/// Naming a head without appending checks it and writes nothing.
pub async fn a_check_alone_makes_no_stream(store: &dyn Store) {
    let mut check = Commit::new();
    store.commit(&check).await.unwrap();
    check.stream(&name("a"), Head::EMPTY);
    store.commit(&check).await.unwrap();
    assert_eq!(store.names("", None, 9).await.unwrap(), []);

    append(store, &name("a"), Head::EMPTY, "one").await;
    assert_eq!(store.commit(&check).await, Err(StoreError::Conflict(name("a"))));
}

/// Of several failures, the first in this order is the error.
pub async fn fences_are_checked_before_heads_and_heads_before_keys(store: &dyn Store) {
    let mut commit = appending(&name("b"), Head::EMPTY, "one");
    commit.key("key", "value").stream(&name("a"), Head::EMPTY).push("one");
    store.commit(&commit).await.unwrap();
    assert_eq!(store.commit(&commit).await, Err(StoreError::Conflict(name("b"))));
    commit.fence(&Lease::new(name("lease"), 1));
    assert_eq!(store.commit(&commit).await, Err(StoreError::LeaseLost(name("lease"))));
}

/// A key keeps its first value, also within one commit.
pub async fn a_key_is_set_once(store: &dyn Store) {
    store.commit(Commit::new().key("k", "first").key("K", "")).await.unwrap();
    for (keys, taken) in [(["new", "k"], "k"), (["new", "new"], "new")] {
        let mut commit = appending(&name("a"), Head::EMPTY, "one");
        commit.key(keys[0], "second").key(keys[1], "second");
        assert_eq!(store.commit(&commit).await, Err(StoreError::KeyTaken(taken.into())));
    }
    assert_eq!(store.key("k").await, Ok(Some("first".into())));
    assert_eq!(store.key("K").await, Ok(Some(String::new())));
    assert_eq!(store.key("new").await, Ok(None));
    assert_eq!(store.state(&name("a")).await, Ok(StreamState::Absent));
}

/// A removed stream has no records, takes none, and is told apart from one never made.
pub async fn removal_leaves_a_tombstone_and_the_keys(store: &dyn Store) {
    let (a, never_written) = (name("a"), name("b"));
    let mut commit = appending(&a, Head::EMPTY, "one");
    store.commit(commit.key("key", "a")).await.unwrap();
    let head = commit.appends()[0].head();

    let mut stale = Commit::new();
    stale.stream(&a, Head::EMPTY).remove();
    assert_eq!(store.commit(&stale).await, Err(StoreError::Conflict(a.clone())));

    for (stream, head) in [(a, head), (never_written, Head::EMPTY)] {
        remove(store, &stream, head).await;
        let page = store.read(&stream, 0, 9).await.unwrap();
        assert_eq!((page.state(), page.records()), (StreamState::Removed, &[][..]));
        for head in [head, Head::EMPTY] {
            let refusal = store.commit(&appending(&stream, head, "late")).await;
            assert_eq!(refusal, Err(StoreError::Removed(stream.clone())));
        }
    }
    assert_eq!(store.key("key").await, Ok(Some("a".into())));
}

/// Holds for a new stream, an old one and a key.
pub async fn one_of_many_racing_commits_wins(store: &dyn Store) {
    let old = append(store, &name("old"), Head::EMPTY, "first").await;
    for (stream, head) in [(name("new"), Head::EMPTY), (name("old"), old)] {
        let commits: Vec<_> = (0..20).map(|n| appending(&stream, head, &n.to_string())).collect();
        let outcomes = join_all(commits.iter().map(|commit| store.commit(commit))).await;
        let winner = sole_winner(&outcomes, &StoreError::Conflict(stream.clone()));
        assert_eq!(texts(store, &stream).await.last(), Some(&winner));
    }
    let race = async |n: u8| store.commit(Commit::new().key("key", n.to_string())).await;
    let winner =
        sole_winner(&join_all((0..20).map(race)).await, &StoreError::KeyTaken("key".into()));
    assert_eq!(store.key("key").await, Ok(Some(winner)));
}

fn sole_winner(outcomes: &[Result<(), StoreError>], refusal: &StoreError) -> String {
    let refused = outcomes.iter().filter(|outcome| outcome.as_ref().err() == Some(refusal));
    assert_eq!(refused.count(), outcomes.len() - 1, "{outcomes:?}");
    outcomes.iter().position(Result::is_ok).expect("a winner").to_string()
}

/// Commits that a store may group do not share a fate.
pub async fn simultaneous_commits_are_judged_alone(store: &dyn Store) {
    store.commit(Commit::new().key("taken", "")).await.unwrap();
    let one = async |n: u32| {
        let mut commit = appending(&name(n), Head::EMPTY, "one");
        commit.key(n.to_string(), "");
        match n % 4 {
            0 => commit.key("taken", ""),
            1 => commit.fence(&Lease::new(name(n), 1)),
            2 => commit.unsynced(),
            _ => &mut commit,
        };
        let sound = n % 4 >= 2;
        assert_eq!(store.commit(&commit).await.is_ok(), sound, "commit {n}");
        assert_eq!(texts(store, &name(n)).await.len(), usize::from(sound));
        assert_eq!(store.key(&n.to_string()).await.unwrap().is_some(), sound);
    };
    join_all((0..400).map(one)).await;
}

/// Dropping the future neither tears the commit nor harms the store.
pub async fn a_dropped_commit_is_whole_or_absent(store: &dyn Store) {
    for n in 0..20 {
        let mut commit = appending(&name(n), Head::EMPTY, "one");
        commit.key(n.to_string(), "").stream(&name(n), Head::EMPTY).push("two");
        let mut offer = store.commit(&commit);
        if (&mut offer).now_or_never().is_none() && n % 2 == 0 {
            tokio::task::yield_now().await;
        }
        drop(offer);
        let again = store.commit(&commit).await;
        assert!(matches!(again, Ok(()) | Err(StoreError::Conflict(_))), "{again:?}");
        assert_eq!(texts(store, &name(n)).await, ["one", "two"]);
        assert!(store.key(&n.to_string()).await.unwrap().is_some());
    }
}

/// Text stays text, up to the longest name. A NUL or one byte more is invalid, and matches nothing.
pub async fn limits_are_refused_and_all_below_them_kept(store: &dyn Store) {
    let mut longest = String::from("k/'; DROP TABLE keys; -- \\ % {\"é\",NULL} ");
    while longest.len() < StreamName::MAX_BYTES {
        // Digests, so that no store can compress it to fit.
        longest += &Digest::of(&longest).to_string();
    }
    longest.truncate(StreamName::MAX_BYTES);
    let stream = StreamName::from_stored(&longest);
    let lease = store.acquire(&stream, &longest, crate::HANG_GUARD, None).await.unwrap();
    let mut commit = appending(&stream, Head::EMPTY, "one");
    store.commit(commit.key(&longest, &longest).fence(&lease)).await.unwrap();
    assert_eq!(store.names("k/", None, 9).await.unwrap(), [stream]);
    assert_eq!(store.key(&longest).await.unwrap().as_ref(), Some(&longest));

    for bad in [longest + "x", "k/\0".into()] {
        let stream = StreamName::from_stored(&bad);
        let refusals = [
            store.commit(&appending(&stream, Head::EMPTY, "one")).await,
            store.commit(Commit::new().key(&bad, "")).await,
            store.acquire(&stream, "me", crate::HANG_GUARD, None).await.map(drop),
        ];
        assert!(
            refusals.iter().all(|it| matches!(it, Err(StoreError::Invalid(_)))),
            "{refusals:?}"
        );
        assert_eq!(store.key(&bad).await, Ok(None));
        assert_eq!(store.state(&stream).await, Ok(StreamState::Absent));
        assert_eq!(store.holding(&stream).await, Ok(None));
        assert_eq!(store.names(&bad, None, 9).await.unwrap(), []);
    }
}
