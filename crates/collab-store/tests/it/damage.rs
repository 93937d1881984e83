//! Damage that is done to the tables behind a store's back. The SQL suits both databases.

use collab_core::store::{Commit, Head, Store, StoreError};

use crate::support::{append, appending, name, verify};

/// A stream, what is done to it, and the position that must be reported. `@` is the stream's name.
const CASES: &[(&str, &str, u64)] = &[
    (
        "changed",
        "UPDATE records SET bytes = (SELECT bytes FROM records WHERE stream = @ AND position = 1) WHERE stream = @ AND position = 2",
        2,
    ),
    ("flag", "UPDATE records SET checkpoint = TRUE WHERE stream = @ AND position = 2", 2),
    ("short-digest", "UPDATE records SET digest = bytes WHERE stream = @ AND position = 2", 2),
    ("gap", "DELETE FROM records WHERE stream = @ AND position = 2", 2),
    ("cut", "DELETE FROM records WHERE stream = @ AND position = 3", 3),
    ("emptied", "DELETE FROM records WHERE stream = @", 1),
    ("buried", "UPDATE streams SET removed = TRUE WHERE name = @", 1),
    ("headless", "DELETE FROM streams WHERE name = @", 1),
    (
        "rewound",
        "UPDATE streams SET position = 2, digest = (SELECT digest FROM records WHERE stream = @ AND position = 2) WHERE name = @",
        3,
    ),
    (
        "moved",
        "DELETE FROM records WHERE stream = @ AND position = 1; UPDATE records SET stream = @ WHERE stream = 'test/donor' AND position = 1",
        1,
    ),
];

pub(crate) async fn is_reported_with_stream_and_position(
    store: &dyn Store,
    sql: impl AsyncFn(&str),
) {
    let mut commit = Commit::new();
    for id in CASES.iter().map(|case| case.0).chain(["donor", "sound"]) {
        commit.stream(&name(id), Head::EMPTY).push("1").push("2").push("3");
    }
    commit.apply(store).await.unwrap();
    let damage = CASES.iter().map(|(id, sql, _)| sql.replace('@', &format!("'test/{id}'")));
    sql(&damage.collect::<Vec<_>>().join(";")).await;

    let listed = store.names("", None, 99).await.unwrap();
    for (id, _, expected) in CASES {
        assert!(listed.contains(&name(id)), "{id} is not listed");
        match verify(store, &name(id)).await {
            Err(StoreError::Damaged { stream, position, .. }) => {
                assert_eq!((stream, position), (name(id), *expected));
            }
            other => panic!("{id}: {other:?}"),
        }
    }

    let second = store.read(&name("rewound"), 1, 1).await.unwrap().records()[0].head();
    for (id, head) in [("headless", Head::EMPTY), ("rewound", second)] {
        let refusal = store.commit(&appending(&name(id), head, "new")).await;
        assert!(matches!(refusal, Err(StoreError::Damaged { .. })), "{id}: {refusal:?}");
    }
    let head = verify(store, &name("sound")).await.unwrap();
    append(store, &name("sound"), head, "4").await;
}

/// A process that was already running obeys format numbers that rise under it.
pub(crate) async fn a_rising_format_stops_writes_and_then_reads(
    address: &str,
    sql: impl AsyncFn(&str),
) {
    fn assert_too_new<T>(outcome: Result<T, StoreError>) {
        let outcome = outcome.map(drop);
        assert!(matches!(outcome, Err(StoreError::TooNew(_))), "{outcome:?}");
    }
    let (store, a, time) =
        (collab_store::open(address).await.unwrap(), name("a"), Default::default());
    let lease = store.acquire(&a, "me", time, None).await.unwrap();
    sql("UPDATE format SET version = 99").await;
    let head = append(&*collab_store::open(address).await.unwrap(), &a, Head::EMPTY, "one").await;

    sql("UPDATE format SET oldest_writer = 99").await;
    assert_too_new(store.commit(&appending(&a, head, "two")).await);
    assert_too_new(store.acquire(&a, "me", time, None).await);
    assert_too_new(store.renew(&lease, time).await);
    assert_too_new(collab_store::open(address).await);
    let reader = collab_store::open_existing(address).await.unwrap().unwrap();
    assert_eq!(verify(&*reader, &a).await, Ok(head));

    sql("UPDATE format SET oldest_reader = 99").await;
    assert_too_new(store.read(&a, 0, 1).await);
    assert_too_new(store.changed(&a, 9).await);
    assert_too_new(store.key("absent").await);
    assert_too_new(store.names("absent", None, 1).await);
    assert_too_new(store.newest("absent", None, 1).await);
    assert_too_new(store.holding(&name("absent")).await);
    assert_too_new(collab_store::open_existing(address).await);
}
